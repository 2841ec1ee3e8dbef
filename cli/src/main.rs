fn main() {
    cil_cli::main(vec![std::env::current_exe().map_or("cil".into(), Into::into)], std::env::args_os())
}

/// libtorch takes a quarter of a second to start, which is many times what a pull does. So before it starts, `cil pull`
/// becomes the `cil-pull` beside this binary, if that is there.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod early_pull {
    use std::ffi::{CStr, c_char, c_int};

    type Strings = *const *const c_char;

    #[used]
    #[unsafe(link_section = ".preinit_array")]
    static HOOK: unsafe extern "C" fn(c_int, Strings, Strings) = hand_over;

    /// No library has been initialized, so this keeps to system calls and the stack.
    unsafe extern "C" fn hand_over(count: c_int, arguments: Strings, variables: Strings) {
        const SIBLING: &[u8] = b"cil-pull\0";
        let mut path = [0u8; libc::PATH_MAX as usize];
        // SAFETY: the loader passes what `main` would get. The path has room for the sibling's name, which ends it.
        unsafe {
            if count < 2 || CStr::from_ptr(*arguments.add(1)) != c"pull" {
                return;
            }
            libc::readlink(c"/proc/self/exe".as_ptr(), path.as_mut_ptr().cast(), path.len() - SIBLING.len());
            if let Some(slash) = path.iter().rposition(|&byte| byte == b'/') {
                path[slash + 1..][..SIBLING.len()].copy_from_slice(SIBLING);
                libc::execve(path.as_ptr().cast(), arguments.add(1), variables);
            }
        }
    }
}
