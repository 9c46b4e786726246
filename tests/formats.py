"""One made-up study, with awkward ids, as each tool would write it."""

import gzip
import io
import json
import zipfile
from pathlib import Path

import biom
import h5py
import numpy as np
import polars as pl
import xlsxwriter

FEATURES, SAMPLES = ["007", "NA", "1.10"], ["01", "1", "1e3", "NA"]
COUNTS = [[5, 0, 1, 9], [0, 2, 53, 4], [3, 3, 0, 1]]
LINEAGES = [["k__Bacteria", "p__Firmicutes"], ["k__Bacteria", "p__"], ["k__Bacteria", "p__Bacteroidota"]]
WIDE = [["feature", *SAMPLES], *([name, *row] for name, row in zip(FEATURES, COUNTS, strict=True))]
TURNED = [list(column) for column in zip(*WIDE, strict=True)]
LONG = [[sample, row[0], count] for row in WIDE[1:] for sample, count in zip(SAMPLES, row[1:], strict=True)]
REFERENCES = Path(__file__).parent / "references"

KRAKEN = """\
 10.00\t10\t10\tU\t0\tunclassified
 90.00\t90\t2\tR\t1\troot
 88.00\t88\t8\tD\t2\t  Bacteria
 80.00\t80\t0\tP\t1224\t    Proteobacteria
 80.00\t80\t5\tG\t561\t      Escherichia
 75.00\t75\t70\tS\t562\t        Escherichia coli
  5.00\t5\t5\tS1\t83333\t          Escherichia coli K-12
"""
METAPHLAN = """\
#mpa_v30
#metaphlan "reads.fq" -o out.txt
#SampleID\tMetaphlan_Analysis
#clade_name\tNCBI_tax_id\trelative_abundance\tadditional_species
UNKNOWN\t-1\t10.0\t
k__Bacteria\t2\t90.0\t
k__Bacteria|g__A\t2|5\t90.0\t
k__Bacteria|g__A|s__A_x\t2|5|6\t60.00001\t
k__Bacteria|g__A|s__A_y\t2|5|7\t30.0\tk__Bacteria|g__A|s__A_z,k__Bacteria|g__A|s__A_w
"""


def tsv(rows, title=""):
    return (title + "".join("\t".join(map(str, row)) + "\n" for row in rows)).encode()


def in_memory(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def biom_table():
    return biom.Table(np.array(COUNTS), FEATURES, SAMPLES, [{"taxonomy": one} for one in LINEAGES], type="OTU table")


def hdf5(buffer):
    with h5py.File(buffer, "w") as file:
        biom_table().to_hdf5(file, "a test")


def zipped(members):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return in_memory(write)


def artifact(name, content):
    return zipped({"uuid/metadata.yaml": "", f"uuid/data/{name}": content, f"uuid/provenance/data/{name}": ""})


def workbook(**sheets):
    def write(buffer):
        with xlsxwriter.Workbook(buffer) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for place, row in enumerate(rows):
                    sheet.write_row(place, 0, row)

    return in_memory(write)


def parquet(rows):
    return in_memory(pl.DataFrame(rows[1:], rows[0], orient="row").write_parquet)


FILES = {
    "BIOM 1": biom_table().to_json("a test").encode(),
    "dense BIOM 1": json.dumps(
        json.loads(biom_table().to_json("a test")) | {"matrix_type": "dense", "data": COUNTS}
    ).encode(),
    "BIOM 2": in_memory(hdf5),
    "BIOM as text": biom_table().to_tsv("taxonomy", "taxonomy", "; ".join).encode(),
    "QIIME 2": artifact("feature-table.biom", in_memory(hdf5)),
    "phyloseq": gzip.decompress((REFERENCES / "phyloseq.rds").read_bytes()),
    "mothur": tsv([["label", "Group", "numOtus", *FEATURES], *(["0.03", row[0], 3, *row[1:]] for row in TURNED[1:])]),
    "featureCounts": tsv(
        [["Geneid", "Chr", "Start", "End", "Strand", "Length", *SAMPLES]]
        + [[row[0], 1, 10, 99, "+", 90, *row[1:]] for row in WIDE[1:]],
        '# Program:featureCounts v2; Command:"featureCounts" "-a" "genes.gtf" \n',
    ),
    "long": tsv([["sample", "feature", "count"], *LONG]),
    "long Parquet": parquet([["Sample", "OTU", "Abundance"], *LONG]),
    "Parquet": parquet(WIDE),
    "Excel": workbook(about=[["Some notes"]], counts=[["Table 1"], [], *WIDE]),
    "zip": zipped({"counts.tsv": tsv(WIDE)}),
}
