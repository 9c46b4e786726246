# A server of the peers' tests. Each line of input names a method, a table, a file with each sample's group or
# covariate, and the file for the answer: each feature's p-value and effect, for the first coefficient after the
# intercept. Each line of output has the seconds taken.

with_totals <- function(counts, totals) edgeR::calcNormFactors(edgeR::DGEList(counts, lib.size = totals))

methods <- list(
  DESeq2 = function(counts, x, totals) {
    data <- DESeq2::DESeqDataSetFromMatrix(counts, data.frame(x), ~x)
    data <- DESeq2::DESeq(data, sfType = "poscounts", quiet = TRUE)
    table <- DESeq2::results(data, name = DESeq2::resultsNames(data)[2])
    cbind(table$pvalue, table$log2FoldChange)
  },
  edgeR = function(counts, x, totals) {
    design <- model.matrix(~x)
    fit <- edgeR::glmQLFit(edgeR::estimateDisp(with_totals(counts, totals), design), design)
    as.matrix(edgeR::glmQLFTest(fit, coef = 2)$table[c("PValue", "logFC")])
  },
  `limma-voom` = function(counts, x, totals) {
    design <- model.matrix(~x)
    fit <- limma::eBayes(limma::lmFit(limma::voom(with_totals(counts, totals), design), design))
    cbind(fit$p.value[, 2], fit$coefficients[, 2])
  },
  metagenomeSeq = function(counts, x, totals) {
    suppressMessages(library(metagenomeSeq))
    fit <- fitFeatureModel(cumNorm(newMRexperiment(counts), p = 0.5), model.matrix(~x))
    cbind(fit@pvalues, fit@fitZeroLogNormal$logFC)
  },
  LinDA = function(counts, x, totals) {
    kind <- if (all(counts == round(counts))) "count" else "proportion"
    samples <- data.frame(x, row.names = colnames(counts))
    table <- MicrobiomeStat::linda(counts, samples, formula = "~x", feature.dat.type = kind, verbose = FALSE)$output[[1]]
    as.matrix(table[rownames(counts), c("pvalue", "log2FoldChange")])
  }
)

requests <- file("stdin", "r")
while (length(request <- readLines(requests, 1))) {
  request <- strsplit(request, "\t")[[1]]
  counts <- as.matrix(read.delim(request[2], row.names = 1, check.names = FALSE, quote = ""))
  samples <- read.delim(request[3], stringsAsFactors = TRUE)
  seconds <- system.time(capture.output(
    answer <- suppressWarnings(suppressMessages(methods[[request[1]]](counts, samples$x, samples$total)))
  ))[["elapsed"]]
  write.table(answer, request[4], na = "nan", row.names = FALSE, col.names = FALSE)
  cat(seconds, "\n")
  flush(stdout())
}
