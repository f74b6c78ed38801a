/* The names of a C library, for the compiler and for std. src/guest/libc.rs explains them. */

/* Memory routines, from src/platform/memory.rs. */
memcpy = pinnace_copy;
memmove = pinnace_copy;
memset = pinnace_fill;
memcmp = pinnace_compare;
bcmp = pinnace_compare;
PROVIDE(strlen = pinnace_string_len);

/* Functions that work. */
PROVIDE(abort = pinnace_abort);
PROVIDE(calloc = pinnace_calloc);
PROVIDE(clock_gettime = pinnace_clock_gettime);
PROVIDE(clock_nanosleep = pinnace_clock_nanosleep);
PROVIDE(dlsym = pinnace_dlsym);
PROVIDE(exit = pinnace_exit);
PROVIDE(free = pinnace_free);
PROVIDE(gai_strerror = pinnace_gai_strerror);
PROVIDE(getaddrinfo = pinnace_getaddrinfo);
PROVIDE(getenv = pinnace_getenv);
PROVIDE(getrandom = pinnace_getrandom);
PROVIDE(malloc = pinnace_malloc);
PROVIDE(nanosleep = pinnace_nanosleep);
PROVIDE(posix_memalign = pinnace_posix_memalign);
PROVIDE(pthread_getspecific = pinnace_pthread_getspecific);
PROVIDE(pthread_key_create = pinnace_pthread_key_create);
PROVIDE(pthread_setspecific = pinnace_pthread_setspecific);
PROVIDE(read = pinnace_read);
PROVIDE(realloc = pinnace_realloc);
PROVIDE(syscall = pinnace_syscall);
PROVIDE(sysconf = pinnace_sysconf);
PROVIDE(write = pinnace_write);
PROVIDE(writev = pinnace_writev);
PROVIDE(_exit = pinnace_exit);
PROVIDE(readv = pinnace_read);
PROVIDE(environ = pinnace_environ);
PROVIDE(__errno_location = pinnace_errno_location);
PROVIDE(__xpg_strerror_r = pinnace_strerror_r);

/* Functions with nothing to do, or whose answer is zero or null. */
PROVIDE(__res_init = pinnace_zero);
PROVIDE(atexit = pinnace_zero); PROVIDE(dl_iterate_phdr = pinnace_zero);
PROVIDE(freeaddrinfo = pinnace_zero); PROVIDE(getauxval = pinnace_zero);
PROVIDE(getegid = pinnace_zero); PROVIDE(geteuid = pinnace_zero);
PROVIDE(getgid = pinnace_zero); PROVIDE(getppid = pinnace_zero); PROVIDE(getuid = pinnace_zero);
PROVIDE(isatty = pinnace_zero); PROVIDE(pthread_atfork = pinnace_zero);
PROVIDE(pthread_attr_destroy = pinnace_zero); PROVIDE(pthread_attr_init = pinnace_zero);
PROVIDE(pthread_attr_setstacksize = pinnace_zero); PROVIDE(pthread_key_delete = pinnace_zero);
PROVIDE(pthread_setname_np = pinnace_zero); PROVIDE(sched_yield = pinnace_zero);

/* The only process and thread. */
PROVIDE(getpid = pinnace_one); PROVIDE(pthread_self = pinnace_one);

/* Sockets. */
PROVIDE(accept = pinnace_unsupported_socket); PROVIDE(accept4 = pinnace_unsupported_socket);
PROVIDE(bind = pinnace_unsupported_socket); PROVIDE(connect = pinnace_unsupported_socket);
PROVIDE(epoll_create1 = pinnace_unsupported_socket);
PROVIDE(epoll_ctl = pinnace_unsupported_socket); PROVIDE(epoll_wait = pinnace_unsupported_socket);
PROVIDE(gethostname = pinnace_unsupported_socket);
PROVIDE(getpeername = pinnace_unsupported_socket);
PROVIDE(getsockname = pinnace_unsupported_socket); PROVIDE(getsockopt = pinnace_unsupported_socket);
PROVIDE(listen = pinnace_unsupported_socket); PROVIDE(recv = pinnace_unsupported_socket);
PROVIDE(recvfrom = pinnace_unsupported_socket); PROVIDE(recvmsg = pinnace_unsupported_socket);
PROVIDE(send = pinnace_unsupported_socket); PROVIDE(sendmsg = pinnace_unsupported_socket);
PROVIDE(sendto = pinnace_unsupported_socket); PROVIDE(setsockopt = pinnace_unsupported_socket);
PROVIDE(shutdown = pinnace_unsupported_socket); PROVIDE(socket = pinnace_unsupported_socket);

/* Files and processes. */
PROVIDE(access = pinnace_unsupported); PROVIDE(chdir = pinnace_unsupported);
PROVIDE(chmod = pinnace_unsupported); PROVIDE(chown = pinnace_unsupported);
PROVIDE(chroot = pinnace_unsupported); PROVIDE(close = pinnace_unsupported);
PROVIDE(closedir = pinnace_unsupported); PROVIDE(dirfd = pinnace_unsupported);
PROVIDE(dup = pinnace_unsupported); PROVIDE(dup2 = pinnace_unsupported);
PROVIDE(eventfd = pinnace_unsupported); PROVIDE(execvp = pinnace_unsupported);
PROVIDE(fchmod = pinnace_unsupported); PROVIDE(fchown = pinnace_unsupported);
PROVIDE(fcntl = pinnace_unsupported); PROVIDE(fdatasync = pinnace_unsupported);
PROVIDE(flock = pinnace_unsupported); PROVIDE(fork = pinnace_unsupported);
PROVIDE(fstat = pinnace_unsupported); PROVIDE(fstat64 = pinnace_unsupported);
PROVIDE(fstatat64 = pinnace_unsupported); PROVIDE(fsync = pinnace_unsupported);
PROVIDE(ftruncate = pinnace_unsupported); PROVIDE(ftruncate64 = pinnace_unsupported);
PROVIDE(futimens = pinnace_unsupported); PROVIDE(ioctl = pinnace_unsupported);
PROVIDE(kill = pinnace_unsupported); PROVIDE(killpg = pinnace_unsupported);
PROVIDE(lchown = pinnace_unsupported); PROVIDE(link = pinnace_unsupported);
PROVIDE(linkat = pinnace_unsupported); PROVIDE(lseek = pinnace_unsupported);
PROVIDE(lseek64 = pinnace_unsupported); PROVIDE(lstat = pinnace_unsupported);
PROVIDE(lstat64 = pinnace_unsupported); PROVIDE(madvise = pinnace_unsupported);
PROVIDE(mkdir = pinnace_unsupported); PROVIDE(mkfifo = pinnace_unsupported);
PROVIDE(mmap = pinnace_unsupported); PROVIDE(mmap64 = pinnace_unsupported);
PROVIDE(mprotect = pinnace_unsupported); PROVIDE(munmap = pinnace_unsupported);
PROVIDE(open = pinnace_unsupported); PROVIDE(open64 = pinnace_unsupported);
PROVIDE(openat = pinnace_unsupported); PROVIDE(openat64 = pinnace_unsupported);
PROVIDE(pause = pinnace_unsupported); PROVIDE(pipe = pinnace_unsupported);
PROVIDE(pipe2 = pinnace_unsupported); PROVIDE(poll = pinnace_unsupported);
PROVIDE(prctl = pinnace_unsupported); PROVIDE(pread64 = pinnace_unsupported);
PROVIDE(preadv = pinnace_unsupported); PROVIDE(pwrite64 = pinnace_unsupported);
PROVIDE(pwritev = pinnace_unsupported); PROVIDE(raise = pinnace_unsupported);
PROVIDE(readlink = pinnace_unsupported); PROVIDE(rename = pinnace_unsupported);
PROVIDE(rmdir = pinnace_unsupported); PROVIDE(sched_getaffinity = pinnace_unsupported);
PROVIDE(sendfile64 = pinnace_unsupported); PROVIDE(setenv = pinnace_unsupported);
PROVIDE(setgid = pinnace_unsupported); PROVIDE(setgroups = pinnace_unsupported);
PROVIDE(setpgid = pinnace_unsupported); PROVIDE(setsid = pinnace_unsupported);
PROVIDE(setuid = pinnace_unsupported); PROVIDE(sigaction = pinnace_unsupported);
PROVIDE(sigaddset = pinnace_unsupported); PROVIDE(sigaltstack = pinnace_unsupported);
PROVIDE(sigemptyset = pinnace_unsupported); PROVIDE(signal = pinnace_unsupported);
PROVIDE(socketpair = pinnace_unsupported);
PROVIDE(splice = pinnace_unsupported); PROVIDE(stat = pinnace_unsupported);
PROVIDE(stat64 = pinnace_unsupported); PROVIDE(symlink = pinnace_unsupported);
PROVIDE(uname = pinnace_unsupported); PROVIDE(unlink = pinnace_unsupported);
PROVIDE(unlinkat = pinnace_unsupported); PROVIDE(unsetenv = pinnace_unsupported);
PROVIDE(utimensat = pinnace_unsupported); PROVIDE(waitid = pinnace_unsupported);
PROVIDE(waitpid = pinnace_unsupported);

/* Files, where failure is a null pointer. */
PROVIDE(fdopendir = pinnace_unsupported_pointer); PROVIDE(getcwd = pinnace_unsupported_pointer);
PROVIDE(opendir = pinnace_unsupported_pointer); PROVIDE(readdir64 = pinnace_unsupported_pointer);
PROVIDE(realpath = pinnace_unsupported_pointer);

/* Threads and processes, where failure is an error code. */
PROVIDE(getpwuid_r = pinnace_unsupported_code);
PROVIDE(posix_spawn_file_actions_adddup2 = pinnace_unsupported_code);
PROVIDE(posix_spawn_file_actions_destroy = pinnace_unsupported_code);
PROVIDE(posix_spawn_file_actions_init = pinnace_unsupported_code);
PROVIDE(posix_spawnattr_destroy = pinnace_unsupported_code);
PROVIDE(posix_spawnattr_init = pinnace_unsupported_code);
PROVIDE(posix_spawnattr_setflags = pinnace_unsupported_code);
PROVIDE(posix_spawnattr_setpgroup = pinnace_unsupported_code);
PROVIDE(posix_spawnattr_setsigdefault = pinnace_unsupported_code);
PROVIDE(posix_spawnp = pinnace_unsupported_code);
PROVIDE(pthread_attr_getguardsize = pinnace_unsupported_code);
PROVIDE(pthread_attr_getstack = pinnace_unsupported_code);
PROVIDE(pthread_create = pinnace_unsupported_code);
PROVIDE(pthread_detach = pinnace_unsupported_code);
PROVIDE(pthread_getattr_np = pinnace_unsupported_code);
PROVIDE(pthread_join = pinnace_unsupported_code);

/* std looks at the C library's version before it uses newer functions. */
PROVIDE(gnu_get_libc_version = pinnace_libc_version);

/* The prebuilt std names an unwinder, which a program that aborts never calls. */
PROVIDE(_Unwind_DeleteException = pinnace_trap);
PROVIDE(_Unwind_FindEnclosingFunction = pinnace_trap); PROVIDE(_Unwind_GetCFA = pinnace_trap);
PROVIDE(_Unwind_GetDataRelBase = pinnace_trap); PROVIDE(_Unwind_GetIP = pinnace_trap);
PROVIDE(_Unwind_GetIPInfo = pinnace_trap); PROVIDE(_Unwind_GetLanguageSpecificData = pinnace_trap);
PROVIDE(_Unwind_GetRegionStart = pinnace_trap); PROVIDE(_Unwind_GetTextRelBase = pinnace_trap);
PROVIDE(_Unwind_RaiseException = pinnace_trap); PROVIDE(_Unwind_Resume = pinnace_trap);
PROVIDE(_Unwind_SetGR = pinnace_trap); PROVIDE(_Unwind_SetIP = pinnace_trap);
PROVIDE(rust_eh_personality = pinnace_trap);
