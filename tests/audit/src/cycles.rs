//! The top-level modules of each crate import each other in one direction.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use proc_macro2::{TokenStream, TokenTree};

/// For each top-level module, the names that it uses as `crate::NAME`.
type Graph = BTreeMap<String, BTreeSet<String>>;

/// The first name of each path that follows `crate::`, which may be a list in braces.
fn first_names(token: &TokenTree) -> Vec<String> {
    let TokenTree::Group(list) = token else { return vec![token.to_string()] };
    let tokens = Vec::from_iter(list.stream());
    let paths = tokens.split(|it| matches!(it, TokenTree::Punct(it) if it.as_char() == ','));
    paths.filter_map(|path| Some(path.first()?.to_string())).collect()
}

/// The module of each name that the crate's root imports from one.
fn reexports(root: &Path, modules: &Graph) -> BTreeMap<String, String> {
    let tokens = Vec::from_iter(crate::text(root).parse::<TokenStream>().unwrap());
    let (mut found, mut module) = (BTreeMap::new(), String::new());
    for statement in tokens.split(|it| it.to_string() == ";") {
        let path = statement.iter().skip_while(|it| it.to_string() != "use");
        module.clear();
        crate::visit(path.cloned().collect(), &mut |tokens| {
            let name = tokens[0].to_string();
            if modules.contains_key(&name) {
                module = name;
            } else if !module.is_empty() {
                found.insert(name, module.clone());
            }
        });
    }
    found
}

fn graph(folder: &Path, sources: &[PathBuf]) -> Graph {
    let mut graph = Graph::new();
    for path in sources.iter().filter(|path| path.extension().is_some_and(|it| it == "rs")) {
        let Some(first) = path.strip_prefix(folder).ok().and_then(|it| it.iter().next()) else {
            continue;
        };
        let module = first.to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main", "bin"].contains(&module) {
            continue;
        }
        let named = graph.entry(module.into()).or_default();
        crate::visit(crate::text(path).parse().unwrap(), &mut |tokens| {
            if let [TokenTree::Ident(word), TokenTree::Punct(_), TokenTree::Punct(_), next, ..] =
                tokens
                && word == "crate"
            {
                named.extend(first_names(next));
            }
        });
    }
    let root =
        ["lib.rs", "main.rs"].map(|it| folder.join(it)).into_iter().find(|it| sources.contains(it));
    let reexports = root.map(|root| reexports(&root, &graph)).unwrap_or_default();
    for (module, named) in &mut graph {
        let resolved = named.iter().map(|name| reexports.get(name).unwrap_or(name));
        *named = resolved.filter(|&it| it != module).cloned().collect();
    }
    graph
}

/// The modules that are left once all that are on no cycle have been removed.
fn cyclic(mut graph: Graph) -> Graph {
    loop {
        let before = graph.clone();
        graph.values_mut().for_each(|named| named.retain(|it| before.contains_key(it)));
        graph.retain(|module, named| {
            !named.is_empty() && before.values().any(|it| it.contains(module))
        });
        if graph == before {
            return graph;
        }
    }
}

#[test]
fn no_two_modules_of_a_crate_import_each_other() {
    let sources = crate::sources();
    let folders = sources.iter().filter_map(|path| path.ancestors().find(|it| it.ends_with("src")));
    let graphs = BTreeMap::from_iter(
        BTreeSet::from_iter(folders).into_iter().map(|folder| (folder, graph(folder, &sources))),
    );
    assert!(graphs[Path::new("unikernels/runtime/src")]["system"].contains("platform"));
    let cycles = graphs.into_iter().map(|(folder, graph)| (folder, cyclic(graph)));
    let cycles = Vec::from_iter(cycles.filter(|(_, graph)| !graph.is_empty()));
    assert!(cycles.is_empty(), "these modules are on a cycle: {cycles:?}");
}

#[test]
fn a_cycle_is_found_and_a_module_that_only_imports_it_is_not() {
    let edges = [("a", "b"), ("b", "c"), ("c", "b"), ("d", "Item")];
    let graph = Graph::from_iter(edges.map(|(from, to)| (from.into(), [to.into()].into())));
    assert_eq!(Vec::from_iter(cyclic(graph).into_keys()), ["b", "c"]);
}
