# Writes abundance.json: simulated tables, and what limma, edgeR and lmerTest make of them.
# Usage: Rscript abundance.R > abundance.json
suppressMessages({library(limma); library(edgeR); library(lmerTest); library(jsonlite)})
set.seed(1)
values <- list(versions = sapply(c("limma", "edgeR", "lme4", "lmerTest"), function(name) format(packageVersion(name)), simplify = FALSE))

# So few samples that moderation matters.
design <- model.matrix(~ factor(rep(1:3, c(3, 3, 2))))
logs <- round(matrix(rnorm(800), 100) * sqrt(4 / rchisq(100, 4)) + outer(rep(c(3, 0), c(10, 90)), design[, 2]), 3)
fit <- eBayes(lmFit(logs, design))
values$limma <- list(
  design = design, logs = logs, prior_df = fit$df.prior, coefficient = fit$coefficients[, 2],
  t = fit$t[, 2], p_value = fit$p.value[, 2], joint_p_value = fit[, 2:3]$F.p.value
)

group <- rep(0:1, each = 10)
age <- round(rnorm(20), 2)
design <- model.matrix(~ age + group)
sizes <- round(exp(rnorm(20, 0, 0.3)), 2)
means <- exp(rnorm(60, 5, 1) + outer(rep(c(1, 0), c(10, 50)), group)) %*% diag(sizes)
counts <- matrix(rnbinom(1200, mu = means, size = exp(rnorm(60, 2.5, 0.8))), 60)
dispersion <- estimateDisp(counts, design, offset = log(sizes))$tagwise.dispersion
test <- glmLRT(glmFit(counts, design, dispersion, offset = log(sizes), prior.count = 0))
values$edger <- list(
  group = group, age = age, sizes = sizes, counts = counts, dispersion = dispersion,
  log2_fold_change = test$table$logFC, likelihood_ratio = test$table$LR
)

# Sixteen subjects with one to five samples each: group lies between them, and day inside them.
subject <- rep(0:15, rep(c(1, 3, 4, 5), 4))
group <- as.numeric(subject >= 8)
day <- round(runif(length(subject)), 2)
logs <- round(t(replicate(20, rnorm(16)[subject + 1] + rnorm(length(subject), 0, 0.7) + group + day)), 3)
fits <- lapply(1:20, function(row) lmer(logs[row, ] ~ group + day + (1 | subject)))
column <- function(name) t(sapply(fits, function(fit) coef(summary(fit))[2:3, name]))
values$lmer <- list(
  subject = subject, design = cbind(1, group, day), logs = logs,
  coefficient = column("Estimate"), std_error = column("Std. Error"), df = column("df"),
  correlation = sapply(fits, function(fit) prop.table(as.data.frame(VarCorr(fit))$vcov)[1])
)

# Mice in cages over time, with slopes of their own, on plates that cut across both.
mouse <- rep(0:23, rep(c(3, 5, 6), 8))
samples <- data.frame(mouse, cage = mouse %/% 3, day = sequence(rep(c(3, 5, 6), 8)), plate = sample(5, length(mouse), TRUE))
samples$diet <- samples$cage %% 2
logs <- round(t(replicate(6, with(samples,
  rnorm(8)[cage + 1] + rnorm(24)[mouse + 1] + rnorm(24, 0, 0.4)[mouse + 1] * day + rnorm(5, 0, 0.5)[plate] + rnorm(length(day), 0, 0.6)
))), 3)
values$mice <- list(samples = as.list(samples), logs = logs)
for (random in c("(1 | cage) + (1 + day | mouse)", "(1 | cage/mouse) + (1 | plate)", "(day || mouse)")) {
  fits <- lapply(1:6, function(row) {
    lmer(as.formula(paste("logs[row, ] ~ diet * I(day - mean(day)) +", random)), samples, control = lmerControl("bobyqa"))
  })
  joint <- lapply(fits, function(fit) contestMD(fit, diag(4)[3:4, ]))
  values[[random]] <- list(
    table = lapply(fits, function(fit) unname(coef(summary(fit))[2:4, 1:3])), joint_f = sapply(joint, `[[`, "F value")
  )
}
cat(toJSON(values, digits = I(8), auto_unbox = TRUE), "\n", sep = "")
