//! The tokens by which the engine's epoll instance says what has become ready.

/// The link has frames or free space, or a program's thread wants the engine awake.
pub const LINK: u64 = 0;
/// The control connection to the switch has ended, or has a message.
pub const SWITCH: u64 = 1;
/// The first of the kernel's loopback sockets. The others follow, by their keys.
pub const FIRST_KERNEL_SOCKET: u64 = 2;
