//! `pinnace doctor`.

mod checks;

use self::checks::{Check, Missing};
use crate::say;

/// Prints the result of each check. Returns the exit status, which is 1 only if no image can run at
/// all.
pub fn run() -> u8 {
    let checks = checks::run_all();
    for Check { name, needed_for, outcome } in &checks {
        match outcome {
            Ok(finding) => say!(stdout, "ok       {name:10}  {finding}"),
            Err(Missing { finding, fix }) => {
                let needed_for = needed_for.unwrap_or("everything");
                say!(
                    stdout,
                    "missing  {name:10}  {finding}\n{:21}needed for: {needed_for}\n{0:21}fix: {fix}",
                    ""
                )
            }
        }
    }
    checks.iter().any(|it| it.needed_for.is_none() && it.outcome.is_err()).into()
}
