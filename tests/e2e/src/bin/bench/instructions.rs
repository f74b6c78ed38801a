//! The instructions for a request and for a frame, by function.

use pinnace_e2e::workloads::{NAMES, measure};

/// How many functions are listed for a row that is asked for by name, and for any other.
const FUNCTIONS: [usize; 2] = [80, 12];

/// The arguments name the rows to measure. With none, all are measured.
pub fn run(arguments: &[&str]) {
    let (rows, functions) =
        if arguments.is_empty() { (&NAMES[..], FUNCTIONS[1]) } else { (arguments, FUNCTIONS[0]) };
    for row in rows {
        let (count, by_function) = measure(row);
        println!("{row}: {count} instructions");
        by_function.iter().take(functions).for_each(|(count, name)| println!("  {count:5} {name}"));
    }
}
