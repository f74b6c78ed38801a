//! Tests that fork. They run one after another, on the process's only thread.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::{
    fs::File,
    io::{self, Read, Write},
    net::UdpSocket,
    os::fd::{AsFd, AsRawFd},
    panic,
    sync::mpsc,
    thread,
};

use pinnace_sandbox::{Child, ExitStatus, base_policy, close_all_except, confine};

fn main() {
    a_confined_process_can_allocate_and_panic_but_not_open_anything();
    a_closed_file_is_released_and_its_number_is_not_reused();
    only_a_child_may_close_its_descriptors();
    a_process_forks_only_while_it_has_one_thread();
    println!("test result: ok. 4 passed");
}

fn assert_passes_in_child(test: impl FnOnce()) {
    let child = Child::fork(|| {
        test();
        0
    });
    assert_eq!(child.unwrap().wait().unwrap(), ExitStatus::Exited(0));
}

fn a_confined_process_can_allocate_and_panic_but_not_open_anything() {
    assert_passes_in_child(|| {
        confine([base_policy(io::stderr().as_fd())]).unwrap();
        let refused = |error: io::Error| error.raw_os_error() == Some(libc::ENOSYS);
        let mut large = vec![1u8; 8 << 20];
        large.resize(64 << 20, 2);
        assert_eq!(std::hint::black_box(large).len(), 64 << 20);
        assert!(File::open("/").is_err_and(refused));
        assert!(UdpSocket::bind("127.0.0.1:0").is_err_and(refused));
        assert!(panic::catch_unwind(|| panic!("on purpose")).is_err());
    });
}

fn a_closed_file_is_released_and_its_number_is_not_reused() {
    assert_passes_in_child(|| {
        let (mut reader, mut writer) = io::pipe().unwrap();
        writer.write_all(b"before").unwrap();
        close_all_except(&[io::stderr().as_fd(), reader.as_fd()]).unwrap();
        let later = Vec::from_iter((0..8).map(|_| File::create("/dev/null").unwrap()));
        assert!(later.iter().all(|file| file.as_raw_fd() > writer.as_raw_fd()));
        assert!(writer.write_all(b"after").is_err());
        // This ends only because the pipe's write end is closed.
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert_eq!(text, "before");
    });
}

fn only_a_child_may_close_its_descriptors() {
    assert!(close_all_except(&[]).unwrap_err().to_string().contains("forked child"));
}

fn a_process_forks_only_while_it_has_one_thread() {
    let (sender, receiver) = mpsc::channel::<()>();
    let other = thread::spawn(move || receiver.recv().unwrap_err());
    assert!(Child::fork(|| 0).is_err_and(|error| error.to_string().contains("several threads")));
    drop(sender);
    other.join().unwrap();
    assert_passes_in_child(|| ());
}
