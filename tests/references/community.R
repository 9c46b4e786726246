# Writes community.json with vegan and phyloseq, and the simulated study in community/ that it measures beside two real
# ones. Run it in this folder, as: Rscript community.R DATA_FOLDER
suppressMessages({library(vegan); library(phyloseq)})
data_folder <- commandArgs(TRUE)[1]

simulate <- function(folder, n = 24, features = 40) {
  set.seed(1)
  ids <- paste0("f", 1:features)
  samples <- data.frame(sample = paste0("s", 1:n), site = sample(rep(c("a", "b", "c"), c(6, 8, 10))), x = round(rnorm(n), 2))
  by_site <- matrix(rnorm(features * 3, 0, 0.5), features)[, as.integer(factor(samples$site))]
  means <- exp(rnorm(features, 2, 1.5) + by_site) %*% diag(exp(rnorm(n, 0, 0.4)))
  counts <- matrix(rnbinom(features * n, size = 0.6, mu = means), features, dimnames = list(NULL, samples$sample))
  dir.create(folder, showWarnings = FALSE)
  write_tsv <- function(table, file) write.table(table, file.path(folder, file), sep = "\t", quote = FALSE, row.names = FALSE)
  write_tsv(data.frame(feature = ids, counts), "counts.tsv")
  write_tsv(samples, "samples.tsv")
  ape::write.tree(ape::rtree(features, tip.label = ids), file.path(folder, "tree.nwk"), digits = 4)
}

read_tsv <- function(...) read.delim(file.path(...), row.names = 1, check.names = FALSE)

# `counts` is samples by features. `terms` names two columns of `samples`.
measure <- function(counts, samples, folder, terms, dpcoa = TRUE) {
  counts <- counts[, colSums(counts) > 0]
  study <- phyloseq(otu_table(counts, taxa_are_rows = FALSE), read_tree(file.path(folder, "tree.nwk")))
  bray <- vegdist(counts)
  distances <- list(
    bray_curtis = bray, jaccard = vegdist(counts, "jaccard", binary = TRUE), chi_square = vegdist(counts, "chisq"),
    aitchison = vegdist(counts, "aitchison", pseudocount = 1),
    unifrac = UniFrac(study), weighted_unifrac = UniFrac(study, TRUE), wasserstein = UniFrac(study, TRUE, FALSE)
  )
  values <- lapply(distances, function(distance) c(distance[1], mean(distance)))

  first_and_total <- function(eigenvalues) c(eigenvalues[1:3], sum(eigenvalues))
  values$pcoa <- first_and_total(cmdscale(bray, eig = TRUE)$eig)
  values$ca <- first_and_total(cca(counts)$CA$eig)
  if (dpcoa) values$dpcoa <- first_and_total(DPCoA(study)$eig)
  set.seed(1)
  values$nmds <- metaMDS(bray, trace = 0)$stress

  n <- nrow(counts)
  orders <- t(sapply(1:199, function(row) order(sin(row * 1.37 * (1:n)^1.5))))
  for (by in c("margin", "terms")) {
    fit <- adonis2(reformulate(terms, "bray"), samples, permutations = orders, by = by)
    values[[by]] <- c(fit$F[1:2], fit$`Pr(>F)`[1:2])
  }
  values$betadisper <- anova(betadisper(bray, 1:n <= 10, type = "centroid", bias.adjust = TRUE))$F[1]
  parents <- spantree(bray)$kid
  values$pure_edges <- lapply(Filter(Negate(is.numeric), samples[terms]), function(group) sum(group[-1] == group[parents]))
  values
}

# The F and the p-value of a term that is permuted within blocks.
within_blocks <- function(counts, term, blocks) {
  set.seed(1)
  fit <- adonis2(vegdist(counts) ~ term, permutations = how(blocks = factor(blocks), nperm = 9999))
  c(fit$F[1], fit$`Pr(>F)`[1])
}

values <- list()

simulate("community")
counts <- t(read_tsv("community", "counts.tsv"))
samples <- read_tsv("community", "samples.tsv")
values$simulated <- measure(counts, samples, "community", c("site", "x"))
values$simulated$within <- within_blocks(counts, samples$x, samples$site)

folder <- file.path(data_folder, "roots")
counts <- read_tsv(folder, "counts.tsv.gz")
samples <- read_tsv(folder, "samples.tsv")[colnames(counts), ]
counts <- counts[readLines(file.path(folder, "kept_by_barbi.txt")), samples$kind == "specimen"]
counts <- t(counts[rowSums(counts > 25) >= 2, ])
samples <- samples[rownames(counts), ]
values$roots <- measure(counts, samples, folder, c("family", "pna"))
paired <- !is.na(samples$pair) & samples$pair != ""
values$roots$within <- within_blocks(counts[paired, ], samples$pna[paired], samples$pair[paired])

# DPCoA needs a matrix of features by features, which is too large here.
folder <- file.path(data_folder, "global_patterns")
samples <- data.frame(half = 1:26 <= 13, x = cos(1:26))
values$global_patterns <- measure(t(read_tsv(folder, "counts.tsv.gz")), samples, folder, c("half", "x"), dpcoa = FALSE)

writeLines(jsonlite::toJSON(values, digits = I(12), pretty = TRUE), "community.json")
