use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use polyurn_core::tree::{self, Tree};
use pyo3::prelude::*;

use crate::arrays::{Sparse, matrix, to_array};
use crate::exec::{self, Run, raise};

type Array<'py, T> = Bound<'py, PyArray1<T>>;
type Parts<'py> = (Array<'py, usize>, Array<'py, f64>);

/// `polyurn.data.tree.Tree`.
#[derive(FromPyObject)]
pub struct PyTree<'py> {
    parents: PyReadonlyArray1<'py, usize>,
    lengths: PyReadonlyArray1<'py, f64>,
}

impl PyTree<'_> {
    fn tree(&self) -> PyResult<Tree> {
        Tree::new(self.parents.to_vec()?, self.lengths.to_vec()?).map_err(raise)
    }
}

fn parts(py: Python<'_>, tree: Tree) -> Parts<'_> {
    let (parents, lengths) = tree.into_parts();
    (parents.into_pyarray(py), lengths.into_pyarray(py))
}

#[pyfunction]
pub fn parse_newick<'py>(py: Python<'py>, text: &str) -> PyResult<(Parts<'py>, Vec<String>)> {
    let (tree, labels) = py.detach(|| tree::parse_newick(text)).map_err(raise)?;
    Ok((parts(py, tree), labels))
}

/// Prunes to `tips`, or without any roots at the midpoint.
#[pyfunction]
pub fn reshape_tree<'py>(
    py: Python<'py>,
    tree: PyTree,
    tips: Option<Vec<usize>>,
) -> PyResult<(Parts<'py>, Vec<Option<usize>>)> {
    let tree = tree.tree()?;
    let (tree, origins) = tips.map_or_else(|| tree.rooted_at_midpoint(), |tips| tree.pruned(&tips)).map_err(raise)?;
    Ok((parts(py, tree), origins))
}

#[pyfunction]
pub fn path_sums<'py>(py: Python<'py>, tree: PyTree, values: PyReadonlyArray1<f64>) -> PyResult<Array<'py, f64>> {
    Ok(tree.tree()?.path_sums(values.as_slice()?).map_err(raise)?.into_pyarray(py))
}

#[pyfunction]
pub fn totals_below<'py>(
    py: Python<'py>,
    tree: PyTree,
    table: Sparse,
    tips: PyReadonlyArray1<usize>,
    run: Run,
) -> PyResult<(Array<'py, f64>, Array<'py, i32>, Array<'py, usize>)> {
    let (tree, table, tips) = (tree.tree()?, table.rows()?, tips.as_slice()?);
    let rows = exec::run(py, &run, |job| tree.totals_below(&table, tips, job))?;
    let (edges, totals): (Vec<i32>, Vec<f64>) =
        rows.iter().flatten().map(|&(edge, total)| (edge as i32, total)).unzip();
    Ok((totals.into_pyarray(py), edges.into_pyarray(py), PyArray1::from_iter(py, rows.iter().map(Vec::len))))
}

#[pyfunction]
pub fn solve_tree_kernel<'py>(
    py: Python<'py>,
    tree: PyTree,
    tips: PyReadonlyArray1<usize>,
    values: PyReadonlyArray2<f64>,
    signal: f64,
    noise: f64,
) -> PyResult<(Bound<'py, PyArray2<f64>>, f64)> {
    let (tree, tips, values) = (tree.tree()?, tips.as_slice()?, matrix(&values)?);
    let (solved, ln_determinant) = py.detach(|| tree.solve_kernel(tips, &values, signal, noise)).map_err(raise)?;
    Ok((to_array(py, solved)?, ln_determinant))
}
