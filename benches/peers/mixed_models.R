# Seconds that lme4 takes for the Poisson-lognormal model with random intercepts, scaled up from some of the features.
# Arguments: counts.tsv samples.tsv term unit features
suppressMessages(library(lme4))
arguments <- commandArgs(TRUE)
counts <- as.matrix(read.delim(arguments[1], row.names = 1, check.names = FALSE))
samples <- read.delim(arguments[2], stringsAsFactors = TRUE)
data <- data.frame(term = samples[[arguments[3]]], unit = factor(samples[[arguments[4]]]), cell = factor(seq_len(ncol(counts))))
depths <- log(colSums(counts))
chosen <- round(seq(1, nrow(counts), length.out = as.integer(arguments[5])))
seconds <- system.time(for (row in chosen) {
  data$y <- counts[row, ]
  try(suppressMessages(suppressWarnings(
    summary(glmer(y ~ term + (1 | unit) + (1 | cell), data, poisson, offset = depths))
  )), silent = TRUE)
})[["elapsed"]]
cat("\n", seconds * nrow(counts) / length(chosen), "\n")
