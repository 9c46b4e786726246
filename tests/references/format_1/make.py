"""Makes `stored.tar.xz`: what a user of commit 2b225c2 could keep, with the tables and answers of that time.

Run it with that commit's polyurn, and with `tests/` on the path.
"""

import pickle
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import polyurn as pu
from every_result import CALLS, annotation, answers_of, made, study, tables_of
from polyurn.cli import main as command

COMMANDS = [
    "abundance folder --formula group --out abundance",
    "overdispersion folder --formula group --out overdispersion",
    "overdispersion folder --out overdispersion_alone",
    "overdispersion-agreement overdispersion/table.tsv overdispersion_alone/table.tsv --out agreement",
    "enrichment abundance/table.tsv --annotation annotation.tsv --out enrichment",
    "topics folder --topics 2 --starts 2 --ess 50 --max-sweeps 2000 --replicates 0 --out topics",
    "topic-proportions folder --model topics --ess 50 --out topic_proportions",
]


def keep_pickles():
    for name in CALLS:
        one = made(name)
        # Pickled after use, so with whatever it has cached by then.
        for title, table in (tables_of(one) | answers_of(one)).items():
            Path("tables", name).mkdir(parents=True, exist_ok=True)
            table.write_parquet(Path("tables", name, f"{title}.parquet"), compression="uncompressed")
        Path(f"{name}.pickle").write_bytes(pickle.dumps(one))
    several = {name: made(name) for name in ("study", "distances", "abundance", "topics", "report", "decontaminate")}
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        Path(f"protocol_{protocol}.pickle").write_bytes(pickle.dumps(several, protocol))


def keep_files():
    for name in ("folder", "study.tsv", "study.tsv.gz", "study.parquet", "study.biom"):
        study().write(name)
    annotation().write_csv("annotation.tsv", separator="\t")
    for line in COMMANDS:
        command([*line.split(), "--no-plots"])


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    assert not hasattr(pu, "load")
    target = Path(__file__).resolve().with_name("stored.tar.xz")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), tarfile.open(target, "w:xz") as archive:
        keep_pickles()
        keep_files()
        archive.add(".", filter=anonymous)


if __name__ == "__main__":
    main()
