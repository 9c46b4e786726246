# Writes community.json with vegan and phyloseq. Usage: Rscript community.R DATA_FOLDER > community.json
suppressMessages({library(vegan); library(phyloseq)})
folder <- commandArgs(TRUE)[1]
table_of <- function(study, file) read.delim(file.path(folder, study, file), row.names = 1, check.names = FALSE)
values <- list()

permanovas <- function(name, counts, samples, terms) {
  n <- nrow(counts)
  orders <- t(sapply(1:199, function(row) order(sin(row * 1.37 * (1:n)^1.5))))
  bray <- vegdist(counts)
  for (by in c("margin", "terms")) {
    fit <- adonis2(as.formula(paste("bray ~", terms)), samples, permutations = orders, by = by)
    values[[paste(name, by)]] <<- c(fit$F[1:2], fit$`Pr(>F)`[1:2])
  }
}

counts <- table_of("roots", "counts.tsv.gz")
samples <- table_of("roots", "samples.tsv")[colnames(counts), ]
counts <- counts[readLines(file.path(folder, "roots", "kept_by_barbi.txt")), samples$kind == "specimen"]
permanovas("roots", t(counts[rowSums(counts > 25) >= 2, ]), samples[colnames(counts), ], "family + pna")

counts <- t(table_of("global_patterns", "counts.tsv.gz"))
permanovas("global_patterns", counts, data.frame(half = 1:26 <= 13, x = cos(1:26)), "half + x")
study <- phyloseq(otu_table(counts, taxa_are_rows = FALSE), read_tree(file.path(folder, "global_patterns", "tree.nwk")))
seen <- counts[, colSums(counts) > 0]
bray <- vegdist(counts)
distances <- list(
  bray_curtis = bray, jaccard = vegdist(counts, "jaccard", binary = TRUE), chi_square = vegdist(seen, "chisq"),
  unifrac = UniFrac(study), weighted_unifrac = UniFrac(study, TRUE), wasserstein = UniFrac(study, TRUE, FALSE)
)
values <- c(values, lapply(distances, function(distance) c(distance[1], mean(distance))))
values$pcoa <- cmdscale(bray, eig = TRUE)$eig[1:3]
values$ca <- cca(seen)$CA$eig[1:3]
set.seed(1)
values$nmds <- metaMDS(bray, trace = 0)$stress
values$betadisper <- anova(betadisper(bray, 1:26 <= 10, type = "centroid", bias.adjust = TRUE))$F[1]

lines <- sapply(values, function(numbers) paste(sprintf("%.12g", numbers), collapse = ", "))
cat("{\n", paste0('  "', names(values), '": [', lines, "]", collapse = ",\n"), "\n}\n", sep = "")
