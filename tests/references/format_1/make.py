"""Pickles fits of the simulated example study. Run it with polyurn at commit 2b225c2, which wrote format 1."""

import gzip
import pickle
from pathlib import Path

import polyurn as pu


def main():
    study = pu.example().filter_features(ids=pu.example().feature_ids[:30])
    proportions = pu.Study(study.to_numpy() / study.depths, study.samples, study.taxonomy)
    fit = pu.differential_abundance(study, "~ batch + group")
    results = {
        "default": fit,
        "proportions": pu.differential_abundance(proportions, "group", method="linear"),
        "presence": pu.differential_abundance(study, "group", method="presence"),
        "factors": pu.differential_abundance(study, "group", method="linear", factors=1),
        "tree_test": pu.tree_test(study, "group"),
        "draws": fit.draws(fit.table["feature"][0], per_chain=4),
    }
    Path(__file__).with_name("results.pickle.gz").write_bytes(gzip.compress(pickle.dumps(results), mtime=0))


if __name__ == "__main__":
    main()
