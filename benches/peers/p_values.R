# A server of the peers' p-values for two groups. Each line of input names a method, a table of counts whose first
# half of the columns is one group, and the file for the answer; each line of output has the seconds taken.
suppressMessages({library(DESeq2); library(edgeR); library(metagenomeSeq)})

methods <- list(
  DESeq2 = function(counts, group) results(
    DESeq(DESeqDataSetFromMatrix(counts, data.frame(group), ~group), sfType = "poscounts", quiet = TRUE)
  )$pvalue,
  edgeR = function(counts, group) {
    design <- model.matrix(~group)
    glmQLFTest(glmQLFit(estimateDisp(edgeR::calcNormFactors(DGEList(counts)), design), design))$table$PValue
  },
  `limma-voom` = function(counts, group) {
    design <- model.matrix(~group)
    eBayes(lmFit(voom(edgeR::calcNormFactors(DGEList(counts)), design), design))$p.value[, 2]
  },
  metagenomeSeq = function(counts, group) {
    data <- cumNorm(newMRexperiment(counts), p = 0.5)
    fitFeatureModel(data, model.matrix(~group))@pvalues
  }
)

requests <- file("stdin", "r")
while (length(request <- readLines(requests, 1))) {
  request <- strsplit(request, "\t")[[1]]
  counts <- as.matrix(read.delim(request[2], row.names = 1, check.names = FALSE))
  group <- factor(rep(c("a", "b"), each = ncol(counts) / 2))
  seconds <- system.time(capture.output(
    p <- suppressWarnings(suppressMessages(methods[[request[1]]](counts, group)))
  ))[["elapsed"]]
  writeLines(sub("NA", "nan", format(p, digits = 15)), request[3])
  cat(seconds, "\n")
  flush(stdout())
}
