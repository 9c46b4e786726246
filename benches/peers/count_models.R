# Seconds that DESeq2, edgeR's quasi-likelihood test and limma-voom take, the least of a few runs each.
# Arguments: counts.tsv samples.tsv formula repeats
suppressMessages({library(DESeq2); library(edgeR)})
arguments <- commandArgs(TRUE)
counts <- as.matrix(read.delim(arguments[1], row.names = 1, check.names = FALSE))
samples <- read.delim(arguments[2], row.names = 1, stringsAsFactors = TRUE)
formula <- as.formula(arguments[3])
best <- function(work) min(replicate(as.integer(arguments[4]), system.time(work())[["elapsed"]]))

deseq2 <- best(function() suppressMessages(results(
  DESeq(DESeqDataSetFromMatrix(counts, samples, formula), sfType = "poscounts", quiet = TRUE)
)))
edger <- best(function() {
  design <- model.matrix(formula, samples)
  glmQLFTest(glmQLFit(estimateDisp(calcNormFactors(DGEList(counts)), design), design))
})
voom <- best(function() {
  design <- model.matrix(formula, samples)
  topTable(eBayes(lmFit(voom(calcNormFactors(DGEList(counts)), design), design)), ncol(design), number = Inf)
})
cat("\n", deseq2, edger, voom, "\n")
