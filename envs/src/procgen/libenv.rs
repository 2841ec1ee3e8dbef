//! The C interface of Procgen's `libenv.so`.

use std::{
    error::Error,
    ffi::{c_int, c_void},
    marker::PhantomData,
    path::Path,
};

use libloading::Library;

use crate::EnvError;

pub type Handle = *mut c_void;

/// One option, which borrows its value.
#[repr(C)]
pub struct Setting<'a> {
    name: [u8; 128],
    data_type: c_int,
    count: c_int,
    data: *const c_void,
    value: PhantomData<&'a ()>,
}

impl<'a> Setting<'a> {
    /// A string without a NUL, or a flag as one byte.
    pub fn bytes(name: &str, value: &'a [u8]) -> Self {
        Self::new(name, 1, value)
    }

    pub fn int(name: &str, value: &'a i32) -> Self {
        Self::new(name, 2, std::slice::from_ref(value))
    }

    fn new<T>(name: &str, data_type: c_int, values: &'a [T]) -> Self {
        let mut padded = [0; 128];
        padded[..name.len()].copy_from_slice(name.as_bytes());
        Self { name: padded, data_type, count: values.len() as c_int, data: values.as_ptr().cast(), value: PhantomData }
    }
}

#[repr(C)]
pub struct Settings<'a> {
    pub items: *const Setting<'a>,
    pub count: c_int,
}

/// The library copies the arrays of pointers, which are ordered by key and then by environment.
#[repr(C)]
pub struct Buffers {
    pub frames: *const *mut c_void,
    pub rewards: *mut f32,
    pub firsts: *mut u8,
    pub infos: *const *mut c_void,
    pub actions: *const *mut c_void,
}

/// The library's functions. Each of them exits the process on input that it dislikes.
pub struct Libenv {
    pub make: unsafe extern "C" fn(count: c_int, Settings<'_>) -> Handle,
    /// Also begins the first episodes. Once per handle.
    pub set_buffers: unsafe extern "C" fn(Handle, *const Buffers),
    pub act: unsafe extern "C" fn(Handle),
    /// Waits until the buffers are up to date.
    pub observe: unsafe extern "C" fn(Handle),
    pub close: unsafe extern "C" fn(Handle),
    /// Returns the length that it wrote.
    pub get_state: unsafe extern "C" fn(Handle, env: c_int, *mut u8, capacity: c_int) -> c_int,
    /// Also draws the frame.
    pub set_state: unsafe extern "C" fn(Handle, env: c_int, *const u8, length: c_int),
    _library: Library,
}

impl Libenv {
    pub fn load(path: &Path) -> Result<Self, EnvError> {
        Self::open(path).map_err(|error| {
            // The dynamic linker's own words are in the source.
            explain(error.source().map_or_else(|| error.to_string(), ToString::to_string))
        })
    }

    fn open(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the file comes from the pinned wheel, whose initializers only register the games and whose functions
        // have these signatures. The pointers are stored with the library that keeps them valid.
        unsafe {
            let library = Library::new(path)?;
            Ok(Self {
                make: *library.get("libenv_make")?,
                set_buffers: *library.get("libenv_set_buffers")?,
                act: *library.get("libenv_act")?,
                observe: *library.get("libenv_observe")?,
                close: *library.get("libenv_close")?,
                get_state: *library.get("get_state")?,
                set_state: *library.get("set_state")?,
                _library: library,
            })
        }
    }
}

/// Names the package to install if the dynamic linker misses one of the library's dependencies.
fn explain(message: String) -> EnvError {
    const PACKAGES: [(&str, &str, &str); 4] = [
        ("libgthread-2.0.so.0", "libglib2.0-0", "glib2"),
        ("libglib-2.0.so.0", "libglib2.0-0", "glib2"),
        ("libz.so.1", "zlib1g", "zlib"),
        ("libstdc++.so.6", "libstdc++6", "libstdc++"),
    ];
    match PACKAGES.into_iter().find(|(library, ..)| message.starts_with(library)) {
        Some((library, debian, fedora)) => EnvError::MissingSystemLibrary { library, debian, fedora },
        None => EnvError::Load(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_glib_names_its_package() {
        let error = explain("libgthread-2.0.so.0: cannot open shared object file: No such file or directory".into());
        assert!(error.to_string().contains("`libglib2.0-0`"), "{error}");
    }

    #[test]
    fn the_linkers_message_reaches_the_user() {
        let error = Libenv::load(Path::new("libglib-2.0.so.0.absent")).err().unwrap();
        assert!(matches!(error, EnvError::MissingSystemLibrary { .. }), "{error}");
    }
}
