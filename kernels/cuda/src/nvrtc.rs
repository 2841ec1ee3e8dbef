//! The run-time compiler.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr::null_mut,
    sync::LazyLock,
};

use anyhow::{Context, Result, ensure};
use libloading::Library;

type Program = *mut c_void;
type Strings = *const *const c_char;

/// A file of `device/`.
#[derive(Clone, Copy)]
pub struct Source {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! source {
    ($name:literal) => {
        $crate::nvrtc::Source { name: $name, text: include_str!(concat!("device/", $name)) }
    };
}
pub(crate) use source;

const HEADERS: [Source; 4] = [source!("ptx.cuh"), source!("tile.cuh"), source!("conv.cuh"), source!("cil.cuh")];

/// torch's own stub links to the NVRTC that came with it, and a search for a symbol goes on into that.
static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
    let names =
        [cil_torch::cuda::find_torch_library("libcaffe2_nvrtc.so"), "libnvrtc.so.13".into(), "libnvrtc.so.12".into()];
    // SAFETY: these libraries' initializers have no preconditions.
    names.into_iter().find_map(|name| unsafe { Library::new(name) }.ok())
});

pub fn is_available() -> bool {
    LIBRARY.is_some()
}

pub struct Compiled {
    pub cubin: Vec<u8>,
    pub shared_bytes: u32,
}

fn c_strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<(Vec<CString>, Vec<*const c_char>)> {
    let owned = texts.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let pointers = owned.iter().map(|text| text.as_ptr()).collect();
    Ok((owned, pointers))
}

/// Reads the `ProgramLog`, `PTX` or `CUBIN`.
///
/// # Safety
/// `program` must be a live program of `library`.
unsafe fn read(library: &Library, program: Program, part: &str) -> Result<Vec<u8>> {
    // SAFETY: these are the types in nvrtc.h, and the buffer has the size that NVRTC asks for.
    unsafe {
        let measure =
            library.get::<unsafe extern "C" fn(Program, &mut usize) -> c_int>(format!("nvrtcGet{part}Size"))?;
        let fill = library.get::<unsafe extern "C" fn(Program, *mut u8) -> c_int>(format!("nvrtcGet{part}"))?;
        let mut size = 0;
        ensure!(measure(program, &mut size) == 0, "NVRTC has no {part}");
        let mut bytes = vec![0; size];
        ensure!(fill(program, bytes.as_mut_ptr()) == 0, "NVRTC has no {part}");
        Ok(bytes)
    }
}

/// Finds the value that the `KERNEL` macro declares. Reading it from the device instead would wait for the device.
fn shared_bytes(ptx: &[u8]) -> Option<u32> {
    let (_, rest) = CStr::from_bytes_until_nul(ptx).ok()?.to_str().ok()?.split_once("shared_bytes = ")?;
    rest.split_once(';')?.0.parse().ok()
}

pub fn compile(source: Source, options: &[String]) -> Result<Compiled> {
    type Create = unsafe extern "C" fn(&mut Program, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int;
    let library = LIBRARY.as_ref().context("NVRTC does not load")?;
    let (name, text) = (CString::new(source.name)?, CString::new(source.text)?);
    let (_names, names) = c_strings(HEADERS.map(|header| header.name))?;
    let (_texts, texts) = c_strings(HEADERS.map(|header| header.text))?;
    let (_options, options) = c_strings(options.iter().map(String::as_str).chain(["-std=c++17"]))?;
    // SAFETY: these are the types in nvrtc.h, the strings outlive the calls, and the program is destroyed last.
    let (status, [log, ptx, cubin]) = unsafe {
        let create = library.get::<Create>("nvrtcCreateProgram")?;
        let build = library.get::<unsafe extern "C" fn(Program, c_int, Strings) -> c_int>("nvrtcCompileProgram")?;
        let destroy = library.get::<unsafe extern "C" fn(&mut Program) -> c_int>("nvrtcDestroyProgram")?;
        let mut program = null_mut();
        let count = HEADERS.len() as c_int;
        let status = create(&mut program, text.as_ptr(), name.as_ptr(), count, texts.as_ptr(), names.as_ptr());
        ensure!(status == 0, "NVRTC fails with error {status}");
        let status = build(program, options.len() as c_int, options.as_ptr());
        let parts = ["ProgramLog", "PTX", "CUBIN"].map(|part| read(library, program, part));
        destroy(&mut program);
        (status, parts)
    };
    ensure!(status == 0, "NVRTC fails with error {status}:\n{}", String::from_utf8_lossy(&log?));
    Ok(Compiled { cubin: cubin?, shared_bytes: shared_bytes(&ptx?).context("the source declares no kernel")? })
}
