# Fits some features one by one, writes each one's last coefficient and its standard error, and prints the CPU seconds.
# Arguments: lmer|glmmTMB values.tsv samples.tsv formula out.tsv. For glmmTMB, samples.tsv has the column depth.
arguments <- commandArgs(TRUE)
suppressMessages(library(if (arguments[1] == "lmer") "lmerTest" else "glmmTMB", character.only = TRUE))
values <- as.matrix(read.delim(arguments[2], row.names = 1, check.names = FALSE))
data <- read.delim(arguments[3], stringsAsFactors = TRUE)
fit <- function(row) {
  data$y <- values[row, ]
  table <- if (arguments[1] == "lmer") coef(summary(lmer(as.formula(paste("y", arguments[4])), data))) else {
    formula <- as.formula(paste("y", arguments[4], "+ (1 | sample) + offset(log(depth))"))
    coef(summary(glmmTMB(formula, data, poisson)))$cond
  }
  table[nrow(table), 1:2]
}
seconds <- system.time(fits <- suppressMessages(suppressWarnings(t(sapply(seq_len(nrow(values)), fit)))))
write.table(fits, arguments[5], sep = "\t", row.names = FALSE, col.names = c("estimate", "std_error"))
cat("\n", seconds[["user.self"]] + seconds[["sys.self"]], "\n")
