//! Keeps this `LD_PRELOAD` library loaded in programs that are started with a filtered environment, and refuses
//! programs that bypass it.

use core::ffi::{CStr, c_char};
use core::ptr::null;

use crate::executable::{
    HEADER_SIZE, ONE_SHOT_COMPILER_NAME, OPT_IN_ADVICE, find_bypass_reason, find_interpreter,
};
use crate::libc::{self, AT_FDCWD, Opaque};
use crate::overlay::Access;
use crate::path::{PathBuffer, Result, call_kernel, close_after, split_file_name};
use crate::shared::{MCP_SOCKET_VARIABLE, PROGRAM_INDEX_VARIABLE, SHARED_MEMORY_PATH_VARIABLE};
use crate::{files, get_settings, shared};

type StringPointer = *const c_char;
type StringPointerArray = *const StringPointer;

const REQUIRED_VARIABLES: [&str; 4] =
    ["LD_PRELOAD", SHARED_MEMORY_PATH_VARIABLE, MCP_SOCKET_VARIABLE, PROGRAM_INDEX_VARIABLE];

/// `NAME=value` for each of [`REQUIRED_VARIABLES`]. They are copies, because a program may overwrite its environment.
static mut SAVED_VARIABLES: [[u8; 1024]; REQUIRED_VARIABLES.len()] = [[0; 1024]; _];

/// # Safety
/// `list` must be null, or a null-terminated array of strings that stays valid while the iterator is in use.
unsafe fn iter_entries(list: StringPointerArray) -> impl Iterator<Item = &'static CStr> {
    // SAFETY: iteration stops at the null entry that terminates `list`.
    let pointers =
        (0..).map_while(move |index| unsafe { list.as_ref().and_then(|_| list.add(index).read().as_ref()) });
    // SAFETY: each entry is a NUL-terminated string.
    pointers.map(|entry| unsafe { CStr::from_ptr(entry) })
}

fn extract_name(entry: &CStr) -> Option<&[u8]> {
    entry.to_bytes().split(|&byte| byte == b'=').next()
}

/// The address and the length of the value of the environment variable `name`.
///
/// # Safety
/// No other thread may change the environment.
pub unsafe fn find_variable(name: &str) -> Option<(*mut u8, usize)> {
    let has_name = |entry| extract_name(entry) == Some(name.as_bytes());
    let (index, entry) = iter_entries(libc::environ).enumerate().find(|&(_, entry)| has_name(entry))?;
    let length = entry.count_bytes().checked_sub(name.len() + 1)?;
    Some((libc::environ.add(index).read().cast_mut().add(name.len() + 1).cast(), length))
}

/// The index in [`REQUIRED_VARIABLES`] of the variable that `entry` sets.
fn find_variable_index(entry: &CStr) -> Option<usize> {
    let name = extract_name(entry);
    REQUIRED_VARIABLES.iter().position(|required| Some(required.as_bytes()) == name)
}

/// # Safety
/// `index` must be an index of [`REQUIRED_VARIABLES`].
unsafe fn get_saved_variable(index: usize) -> StringPointer {
    (&raw const SAVED_VARIABLES[index]).cast()
}

/// Copies [`REQUIRED_VARIABLES`] from the environment, and returns the path of the shared memory.
///
/// # Safety
/// The process must have only one thread.
pub unsafe fn save_variables() -> &'static CStr {
    for entry in iter_entries(libc::environ) {
        if let Some(index) = find_variable_index(entry) {
            get_saved_variable(index).cast_mut().copy_from(entry.as_ptr(), entry.count_bytes().min(1023));
        }
    }
    CStr::from_ptr(get_saved_variable(1).add(SHARED_MEMORY_PATH_VARIABLE.len() + 1))
}

/// Calls `execute` with `environment` and the saved variables. Returns `None` if there are too many variables.
///
/// # Safety
/// `environment` must be null, or a null-terminated array of strings.
unsafe fn call_with_restored_environment(
    environment: StringPointerArray,
    execute: impl FnOnce(StringPointerArray) -> i32,
) -> Option<i32> {
    let mut list = [null(); 2048];
    let other_variables =
        iter_entries(environment).filter(|entry| find_variable_index(entry).is_none()).map(CStr::as_ptr);
    for (index, entry) in other_variables
        .chain((0..REQUIRED_VARIABLES.len()).map(|index| get_saved_variable(index)))
        .chain([null()])
        .enumerate()
    {
        *list.get_mut(index)? = entry;
    }
    Some(execute(list.as_ptr()))
}

/// Fails with `EACCES`, and tells the simulator, if the executable at `path` or its interpreter bypasses the library.
///
/// # Safety
/// `path` must not contain a NUL byte.
#[inline(never)]
unsafe fn check_executable(path: &[u8], is_interpreter: bool) -> Result<()> {
    let mut buffer = [0; HEADER_SIZE];
    let flags = libc::O_CLOEXEC | libc::O_NONBLOCK;
    let Ok(file) = files::open(PathBuffer::new(path)?.as_ptr(), flags, 0).try_into() else { return Ok(()) };
    let length = close_after(file, |file| {
        call_kernel(libc::SYS_READ, [file, buffer.as_mut_ptr() as usize, HEADER_SIZE])
    });
    let header = &buffer[..length.unwrap_or(0)];
    if let Some(interpreter) = find_interpreter(header).filter(|_| !is_interpreter) {
        return check_executable(interpreter, true);
    }
    let Some(reason) = find_bypass_reason(split_file_name(path).1, header) else { return Ok(()) };
    let path = path.escape_ascii();
    shared().fatal_error.report(format_args!("the target starts `{path}`, which {reason}, {OPT_IN_ADVICE}"));
    Err(libc::EACCES)
}

/// The first executable called `name` in `PATH`. glibc's own search would not see the overlay.
///
/// # Safety
/// No other thread may modify the environment during the call.
unsafe fn search_path(name: &[u8]) -> Option<PathBuffer> {
    const X_OK: i32 = 1;
    let variable = libc::getenv(c"PATH".as_ptr());
    let directories = if variable.is_null() { c"/bin:/usr/bin" } else { CStr::from_ptr(variable) };
    directories.to_bytes().split(|&byte| byte == b':').find_map(|directory| {
        let path =
            PathBuffer::new(if directory.is_empty() { b"." } else { directory }).ok()?.join(name).ok()?;
        let is_directory = || files::access(path.join(b"").unwrap_or(PathBuffer::EMPTY).as_ptr(), 0) == 0;
        (files::access(path.as_ptr(), X_OK) == 0 && !is_directory()).then_some(path)
    })
}

/// Calls `execute` with the physical path of `program` and the restored `environment`. Fails with -1 and `errno`.
///
/// # Safety
/// `program` must be NUL-terminated. `arguments` and `environment` must be null or null-terminated arrays of strings.
unsafe fn start_program(
    program: StringPointer,
    searches_path: bool,
    arguments: StringPointerArray,
    environment: StringPointerArray,
    execute: impl FnOnce(StringPointer, StringPointerArray) -> i32,
) -> i32 {
    let name = CStr::from_ptr(program).to_bytes();
    let resolved_path =
        if searches_path && !name.contains(&b'/') { search_path(name) } else { PathBuffer::new(name).ok() };
    let Some(path) = resolved_path.filter(|path| !path.is_empty()) else {
        return libc::fail_with_errno(libc::ENOENT);
    };
    // esbuild bypasses the library, but under this `argv[0]` it only transforms its standard input and exits.
    let is_one_shot_compiler = name.ends_with(b"/esbuild")
        && iter_entries(arguments).next().map(CStr::to_bytes_with_nul) == Some(ONE_SHOT_COMPILER_NAME);
    if !get_settings().is_unguarded
        && !is_one_shot_compiler
        && let Err(errno) = check_executable(&path, false)
    {
        return libc::fail_with_errno(errno);
    }
    let execute = |path| {
        call_with_restored_environment(environment, |list| execute(path, list))
            .unwrap_or_else(|| libc::fail_with_errno(libc::E2BIG))
    };
    // An unmodified program keeps its own path, by which a virtual environment's interpreter finds its packages.
    if files::is_unchanged_by_overlay(&path) {
        return execute(path.as_ptr());
    }
    files::redirect(AT_FDCWD, path.as_ptr(), Access::Read, true, execute)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `execve`.
#[unsafe(no_mangle)]
unsafe extern "C" fn execve(
    path: StringPointer,
    arguments: StringPointerArray,
    environment: StringPointerArray,
) -> i32 {
    start_program(
        path,
        false,
        arguments,
        environment,
        |path, environment| real!(execve(path, arguments, environment) -> i32),
    )
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `execvpe`.
#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(
    name: StringPointer,
    arguments: StringPointerArray,
    environment: StringPointerArray,
) -> i32 {
    start_program(
        name,
        true,
        arguments,
        environment,
        |path, environment| real!(execvpe(path, arguments, environment) -> i32),
    )
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `execv`.
#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: StringPointer, arguments: StringPointerArray) -> i32 {
    execve(path, arguments, libc::environ)
}

/// # Safety
/// The arguments must satisfy the contract of glibc's `execvp`.
#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: StringPointer, arguments: StringPointerArray) -> i32 {
    execvpe(name, arguments, libc::environ)
}

macro_rules! spawn_functions {
    ($($name:ident: $searches_path:expr),*) => {$(
        /// # Safety
        /// The arguments must satisfy the contract of the glibc function of the same name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(process_id: Opaque, path: StringPointer, file_actions: Opaque, attributes: Opaque, arguments: StringPointerArray, environment: StringPointerArray) -> i32 {
            let status = start_program(path, $searches_path, arguments, environment, |path, environment| {
                real!($name(process_id, path, file_actions, attributes, arguments, environment) -> i32)
            });
            if status < 0 { libc::errno() } else { status }
        }
    )*};
}

spawn_functions!(posix_spawn: false, posix_spawnp: true);
