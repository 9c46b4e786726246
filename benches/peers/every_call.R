# Seconds that the usual R call for each job takes, in the order asked for; inf past the patience.
# Arguments: folder patience job ... The folder has counts.tsv, tree.nwk, and samples.tsv with group and unit.
suppressMessages({library(vegan); library(edgeR)})
arguments <- commandArgs(TRUE)
file <- function(name) file.path(arguments[1], name)
counts <- as.matrix(read.delim(file("counts.tsv"), row.names = 1, check.names = FALSE))
samples <- read.delim(file("samples.tsv"), stringsAsFactors = TRUE)
rows <- t(counts)
design <- model.matrix(~group, samples)
bray <- function() vegdist(rows / rowSums(rows))

jobs <- list(
  edgeR = function() glmQLFTest(glmQLFit(estimateDisp(calcNormFactors(DGEList(counts)), design), design)),
  voom = function() eBayes(lmFit(voom(calcNormFactors(DGEList(counts)), design), design)),
  estimateDisp = function() estimateDisp(calcNormFactors(DGEList(counts)), design),
  calcNormFactors = function() calcNormFactors(counts),
  decostand = function() decostand(rows, "clr", pseudocount = 1),
  diversity = function() list(specnumber(rows), diversity(rows), diversity(rows, "simpson")),
  rarefy = function() rarefy(rows, round(seq(1, min(rowSums(rows)), length.out = 20))),
  vegdist = bray,
  cmdscale = function() cmdscale(bray(), 5),
  cca = function() cca(rows),
  hclust = function() hclust(bray(), "average"),
  spantree = function() spantree(bray()),
  adonis2 = function() adonis2(bray() ~ group, samples, permutations = 9999),
  betadisper = function() permutest(betadisper(bray(), samples$group), permutations = 9999),
  dmn = function() lapply(1:3, function(k) DirichletMultinomial::dmn(rows, k))
)
seconds <- sapply(arguments[-(1:2)], function(job) {
  child <- parallel::mcparallel({
    start <- Sys.time()
    runs <- 0
    while (runs == 0 || difftime(Sys.time(), start, units = "secs") < 0.2) {
      suppressWarnings(suppressMessages(jobs[[job]]()))
      runs <- runs + 1
    }
    as.numeric(difftime(Sys.time(), start, units = "secs")) / runs
  })
  answer <- parallel::mccollect(child, wait = FALSE, timeout = as.numeric(arguments[2]))
  tools::pskill(child$pid)
  if (is.null(answer)) Inf else answer[[1]]
})
cat("\n", seconds, "\n")
