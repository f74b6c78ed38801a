//! Proves from the machine code of the guests that the driver's fast paths cannot panic.
//!
//! It follows every call and jump out of each function, and allows nothing but a short
//! list of functions at the end of one. A target that is known only at run time fails it.

use std::collections::{BTreeMap, BTreeSet};

use pinnace_e2e::{Testbed, target_path};

/// The only functions that the fast paths may call.
const ALLOWED: [&str; 5] =
    ["pinnace_ixgbe::", "pinnace_intel::", "pinnace_dma::", "memcpy", "memset"];

struct Program {
    bed: Testbed,
    /// Each function's name and instructions, by its address.
    functions: BTreeMap<u64, (String, Vec<String>)>,
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

impl Program {
    fn read(guest: &str) -> Self {
        let folder = if guest == "web" { "embedded" } else { "guests" };
        let path = target_path(folder).join("x86_64-unknown-linux-gnu/guest").join(guest);
        let bed = Testbed::new();
        std::fs::copy(path, bed.path("guest")).unwrap();
        let mut functions = BTreeMap::<_, (_, Vec<_>)>::new();
        for line in bed.run_ok("objdump --disassemble --demangle --no-show-raw-insn guest").lines()
        {
            if let Some((address, name)) =
                line.strip_suffix(">:").and_then(|it| it.split_once(" <"))
            {
                functions.insert(hex(address).unwrap(), (name.to_owned(), Vec::new()));
            } else if let Some((_, instruction)) = line.split_once(":\t") {
                functions.last_entry().unwrap().get_mut().1.push(instruction.to_owned());
            }
        }
        Self { bed, functions }
    }

    /// The target of a call through the global offset table, which the linker has filled in.
    fn got_target(&self, instruction: &str) -> Option<u64> {
        let slot = hex(instruction.split_once("(%rip)")?.1.split_whitespace().nth(1)?)?;
        let range = format!("--start-address={slot} --stop-address={}", slot + 8);
        let dump = self.bed.run_ok(&format!("objdump --full-contents {range} guest"));
        let digits: String = dump.lines().last()?.split_whitespace().skip(1).take(2).collect();
        hex(&digits).map(u64::swap_bytes).filter(|target| self.functions.contains_key(target))
    }

    /// The forbidden functions and instructions that are reachable from the function whose name
    /// contains the first of `words` and ends with the second.
    fn panic_sources(&self, words: [&str; 2]) -> BTreeSet<String> {
        let named = |(_, (name, _)): &(&u64, &(String, _))| {
            name.contains(words[0]) && name.ends_with(words[1])
        };
        let mut waiting: Vec<u64> =
            self.functions.iter().filter(named).map(|(&at, _)| at).collect();
        assert!(!waiting.is_empty(), "there is no function {words:?}");
        let (mut seen, mut panic_sources) = (BTreeSet::new(), BTreeSet::new());
        while let Some(address) = waiting.pop() {
            let (&start, (name, instructions)) =
                self.functions.range(..=address).next_back().unwrap();
            if !seen.insert(start) {
                continue;
            } else if !ALLOWED.iter().any(|allowed| name.contains(allowed)) {
                panic_sources.insert(name.clone());
                continue;
            }
            for instruction in instructions {
                let mut words = instruction
                    .split_whitespace()
                    .skip_while(|it| ["addr32", "notrack"].contains(it));
                let (operation, operand) = (words.next().unwrap(), words.next().unwrap_or(""));
                if operation == "call" || operation.starts_with('j') {
                    match hex(operand).or_else(|| self.got_target(instruction)) {
                        Some(target) => waiting.push(target),
                        None => drop(panic_sources.insert(format!("{instruction} in {name}"))),
                    }
                } else if ["ud2", "div", "idiv"].contains(&operation) {
                    panic_sources.insert(format!("{instruction} in {name}"));
                }
            }
        }
        panic_sources
    }
}

#[test]
fn the_general_path_cannot_reach_a_panic() {
    let program = Program::read("web");
    for method in ["Link>::receive", "Link>::transmit"] {
        assert_eq!(
            program.panic_sources(["pinnace_ixgbe::link::IxgbeLink", method]),
            BTreeSet::new()
        );
    }
}

#[test]
fn the_forwarding_path_cannot_reach_a_panic() {
    assert_eq!(
        Program::read("forward").panic_sources(["pinnace_ixgbe::forward::Forwarder", "::run"]),
        BTreeSet::new()
    );
}

#[test]
fn the_proof_finds_the_overflow_checks_of_the_slow_path() {
    let panic_sources =
        Program::read("web").panic_sources(["pinnace_ixgbe::link::IxgbeLink", "Link>::poll_link"]);
    assert!(
        panic_sources.iter().any(|it| it.contains("panic") || it.contains("expect_failed")),
        "{panic_sources:#?}"
    );
}
