//! Finds the routes that match a request, in a time that does not depend on how many there are.
//!
//! The routes of each host form a tree with a level for each name in a path. One hash table holds the
//! edges of all trees. Only the settings choose its keys, so the hash needs no secret.

use alloc::{boxed::Box, vec::Vec};
use core::hash::Hasher;

use hashbrown::HashTable;

use crate::route::Route;

/// The root for routes that name no host.
const ANY_HOST: u32 = 0;
/// The nodes whose children are the roots for each name, and for each name that follows `*.`.
const HOSTS: u32 = 1;
const WILDCARDS: u32 = 2;
const MAX_HOST_LEN: usize = 255;

struct Edge {
    parent: u32,
    name: Box<[u8]>,
    child: u32,
}

/// Which paths a route matches, of those that lead to its node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    AndBelow,
    WithoutSlash,
    WithSlash,
}

/// An index of routes by host and path.
#[derive(Default)]
pub struct RouteTable {
    edges: HashTable<Edge>,
    /// The routes at each node, last first.
    nodes: Vec<Vec<(u16, Scope)>>,
    has_hosts: bool,
    has_wildcards: bool,
}

#[inline]
fn hash(parent: u32, name: &[u8]) -> u64 {
    let mut hasher = rustc_hash::FxHasher::with_seed(parent as usize);
    hasher.write(name);
    hasher.finish()
}

impl RouteTable {
    /// Indexes checked routes. With `lowercase`, their paths are indexed in lower case.
    pub fn new(routes: &[Route], lowercase: bool) -> Self {
        let mut table = Self { nodes: alloc::vec![Vec::new(); 3], ..Self::default() };
        for (number, route) in routes.iter().enumerate().rev() {
            let has_slash = route.path.as_ref().is_none_or(|it| it.ends_with('/'));
            let scope = match (route.exact, has_slash) {
                (false, _) => Scope::AndBelow,
                (true, false) => Scope::WithoutSlash,
                (true, true) => Scope::WithSlash,
            };
            for host in route.hosts.iter().map(Some).chain(route.hosts.is_empty().then_some(None)) {
                let mut node = match host.map(|it| (it, it.strip_prefix("*."))) {
                    None => ANY_HOST,
                    Some((name, None)) => table.add(HOSTS, name, true),
                    Some((_, Some(parent))) => table.add(WILDCARDS, parent, true),
                };
                for name in route.prefix().split('/').filter(|it| !it.is_empty()) {
                    node = table.add(node, name, lowercase);
                }
                table.nodes[node as usize].push((u16::try_from(number).unwrap_or(u16::MAX), scope));
            }
        }
        table
    }

    fn add(&mut self, parent: u32, name: &str, lowercase: bool) -> u32 {
        let mut name = Box::<[u8]>::from(name.as_bytes());
        if lowercase {
            name.make_ascii_lowercase();
        }
        self.has_hosts |= parent == HOSTS || parent == WILDCARDS;
        self.has_wildcards |= parent == WILDCARDS;
        self.child(parent, &name).unwrap_or_else(|| {
            let child = u32::try_from(self.nodes.len()).unwrap_or(u32::MAX);
            self.nodes.push(Vec::new());
            self.edges.insert_unique(hash(parent, &name), Edge { parent, name, child }, |it| {
                hash(it.parent, &it.name)
            });
            child
        })
    }

    fn child(&self, parent: u32, name: &[u8]) -> Option<u32> {
        let edge =
            self.edges.find(hash(parent, name), |it| it.parent == parent && *it.name == *name);
        edge.map(|it| it.child)
    }

    /// Whether any route names a host. If none does, [`find`](Self::find) needs no host.
    #[inline]
    pub fn has_hosts(&self) -> bool {
        self.has_hosts
    }

    /// Appends the numbers of the routes that match, so that the best comes last: an exact path is
    /// best, then the longest, and among those an exact host, then a wildcard. `path` is decoded, and
    /// has no leading slash.
    pub fn find(&self, host: &[u8], path: &[u8], found: &mut Vec<u16>) {
        let (mut nodes, mut rest) = (self.roots(host), path);
        loop {
            self.push(nodes, Scope::AndBelow, found);
            if rest.is_empty() {
                let has_slash = path.last().is_none_or(|&last| last == b'/');
                return self.push(
                    nodes,
                    if has_slash { Scope::WithSlash } else { Scope::WithoutSlash },
                    found,
                );
            }
            let len = rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len());
            for node in &mut nodes {
                *node = node.and_then(|parent| self.child(parent, &rest[..len]));
            }
            if nodes == [None; 3] {
                return;
            }
            rest = rest.get(len + 1..).unwrap_or_default();
        }
    }

    #[inline]
    fn roots(&self, host: &[u8]) -> [Option<u32>; 3] {
        if !self.has_hosts || host.len() > MAX_HOST_LEN {
            return [Some(ANY_HOST), None, None];
        }
        let (mut lowercase, mut buffer) = (host, None);
        if host.iter().any(u8::is_ascii_uppercase) {
            let copy = &mut buffer.insert([0; MAX_HOST_LEN])[..host.len()];
            copy.iter_mut().zip(host).for_each(|(to, from)| *to = from.to_ascii_lowercase());
            lowercase = copy;
        }
        let dot = self.has_wildcards.then(|| lowercase.iter().position(|&byte| byte == b'.'));
        let wildcard = dot
            .flatten()
            .filter(|&at| at > 0)
            .and_then(|at| self.child(WILDCARDS, &lowercase[at + 1..]));
        [Some(ANY_HOST), wildcard, self.child(HOSTS, lowercase)]
    }

    #[inline]
    fn push(&self, nodes: [Option<u32>; 3], scope: Scope, found: &mut Vec<u16>) {
        for node in nodes {
            for &(route, its_scope) in
                node.and_then(|it| self.nodes.get(it as usize)).map_or(&[][..], |it| it)
            {
                if its_scope == scope {
                    found.push(route);
                }
            }
        }
    }
}
