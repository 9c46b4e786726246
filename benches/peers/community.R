# Seconds that one job takes in vegan or phyloseq, and for NMDS the stress.
# Arguments: job folder permutations. The folder has samples.tsv and distances.bin, or counts.tsv and tree.nwk.
suppressMessages(library(vegan))
arguments <- commandArgs(TRUE)
file <- function(name) file.path(arguments[2], name)
samples <- read.delim(file("samples.tsv"))
bray <- as.dist(matrix(readBin(file("distances.bin"), "double", nrow(samples)^2), nrow(samples)))
stress <- 0
job <- switch(arguments[1],
  permanova = function() adonis2(bray ~ a + b + x, samples, permutations = as.integer(arguments[3]), by = "margin"),
  pcoa = function() cmdscale(bray, 5),
  nmds = function() stress <<- metaMDS(bray, try = as.integer(arguments[3]), trymax = as.integer(arguments[3]), trace = 0)$stress,
  dpcoa = {
    counts <- as.matrix(read.delim(file("counts.tsv"), row.names = 1, check.names = FALSE))
    study <- phyloseq::phyloseq(phyloseq::otu_table(counts, TRUE), phyloseq::read_tree(file("tree.nwk")))
    function() phyloseq::DPCoA(study)
  }
)
cat("\n", system.time(job())[["elapsed"]], stress, "\n")
