//! The guest's metrics, in Prometheus's text format.

pub use crate::counters::Source;
use crate::system::system;

/// Adds a service's metrics to the runtime's. `source` is called at each scrape.
pub fn provide(source: Source) {
    system().service_metrics.set(Some(source));
}

/// The runtime's metrics and the service's.
pub fn text() -> String {
    system().metrics_text()
}
