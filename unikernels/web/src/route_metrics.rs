//! The responses of each route by their status, in a bounded number of series.

use alloc::{string::String, vec::Vec};
use core::cell::{Cell, RefCell};

use pinnace_metrics::{Exposition, Kind};

/// The most statuses that one route has series for. An upstream can send hundreds.
const MAX_CODES: usize = 16;
/// The most text that all the series may take, so that a scrape fits in the control ring.
const MAX_TEXT_LEN: usize = 32 << 10;
/// The text of a series besides its route's name.
const SERIES_LEN: usize = 80;

/// One route's counters.
pub struct RouteCounts {
    /// The route's first host and its path, as in `example.com/api`.
    pub name: String,
    by_code: RefCell<Vec<(u16, u64)>>,
}

impl RouteCounts {
    pub fn new(name: String) -> Self {
        Self { name, by_code: RefCell::default() }
    }
}

/// The counters of every route that has had a response.
#[derive(Default)]
pub struct RouteMetrics {
    routes: RefCell<Vec<&'static RouteCounts>>,
    text_len: Cell<usize>,
    /// The responses that have no series of their own.
    others: Cell<u64>,
}

impl RouteMetrics {
    #[inline]
    pub fn count(&self, route: &'static RouteCounts, code: u16) {
        let mut by_code = route.by_code.borrow_mut();
        match by_code.iter_mut().find(|it| it.0 == code) {
            Some((_, count)) => *count += 1,
            None => self.add_series(route, &mut by_code, code),
        }
    }

    #[cold]
    fn add_series(&self, route: &'static RouteCounts, by_code: &mut Vec<(u16, u64)>, code: u16) {
        let text_len = self.text_len.get() + route.name.len() + SERIES_LEN;
        if by_code.len() == MAX_CODES || text_len > MAX_TEXT_LEN {
            return self.others.update(|count| count + 1);
        } else if by_code.is_empty() {
            self.routes.borrow_mut().push(route);
        }
        self.text_len.set(text_len);
        by_code.push((code, 1));
    }

    pub fn report(&self, text: &mut Exposition) {
        let mut family = text.family(
            "http_route_responses",
            Kind::Counter,
            "Requests by their route and status.",
        );
        for route in self.routes.borrow().iter() {
            for &(code, count) in route.by_code.borrow().iter() {
                family.sample(
                    &[("route", &route.name), ("code", itoa::Buffer::new().format(code))],
                    count,
                );
            }
        }
        family.sample(&[("route", "other"), ("code", "other")], self.others.get());
    }
}
