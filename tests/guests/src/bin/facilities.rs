//! Uses the heap, clocks, entropy, console and executor, and exits with status 7.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::{rc::Rc, vec::Vec};
use core::{cell::RefCell, time::Duration};

use pinnace_runtime::{println, spawn, time};

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    let (start, order) = (time::now(), Rc::new(RefCell::new(Vec::new())));
    for millis in [30, 10, 20] {
        let order = Rc::clone(&order);
        spawn(async move {
            time::sleep(Duration::from_millis(millis)).await;
            order.borrow_mut().push(millis);
        });
    }
    let cut_short = time::timeout(Duration::from_millis(300), core::future::pending::<()>()).await;
    println!("order {:?}, timeout {cut_short:?}", order.borrow());
    println!("waited {}", time::now().since(start).as_millis());
    println!("unix {}", time::unix_time().as_secs());
    let mut bytes = [0; 16];
    pinnace_runtime::random(&mut bytes);
    println!("random {}", u128::from_le_bytes(bytes));
    pinnace_runtime::exit(7)
}
