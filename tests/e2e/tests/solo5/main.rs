//! Solo5's guests. What is in `hvt::` needs a KVM with a real ring 0.

#![cfg(test)]

mod guests;
mod images;
mod isolation;
mod mirage;
mod networks;

use std::os::unix::fs::symlink;

use pinnace_e2e::{Testbed, target_path};

macro_rules! on_both_targets {
    ($($module:ident::$test:ident,)+) => {
        mod spt {
            $(#[test] fn $test() { crate::$module::$test("spt") })+
        }
        mod hvt {
            $(#[test] fn $test() { crate::$module::$test("hvt") })+

            #[test]
            fn a_hypercall_reaches_only_the_guests_memory_and_devices() {
                crate::isolation::hypercalls();
            }
        }
    };
}

on_both_targets! {
    guests::arguments_text_clocks_and_the_status_pass_through,
    guests::disks_are_read_and_written_in_their_own_sectors,
    guests::a_link_named_solo5_takes_solo5s_command_line,
    networks::each_net_device_has_its_own_tap_or_descriptor,
    networks::published_ports_forward_to_the_guest,
    networks::the_guest_shares_an_address_with_a_rust_image_behind_the_switch,
}

/// A testbed in which `./solo5-spt` and `./solo5-hvt` are links to `pinnace`.
fn bed() -> Testbed {
    let bed = Testbed::new();
    for name in ["solo5-spt", "solo5-hvt"] {
        symlink(target_path("release/pinnace"), bed.path(name)).unwrap();
    }
    bed
}
