//! Tells from an executable's first bytes whether it bypasses the `LD_PRELOAD` library. The simulator compiles this
//! file too.

/// How many bytes of an executable are examined.
pub const HEADER_SIZE: usize = 4096;

/// The end of the error for a program that bypasses the library.
pub const OPT_IN_ADVICE: &str =
    "so the connection guard cannot be enforced. To run it without the guard, set `target.unguarded: true`";

/// The interpreter of a script.
pub fn find_interpreter(header: &[u8]) -> Option<&[u8]> {
    header.strip_prefix(b"#!")?.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())
}

/// The first argument (`argv[0]`) with which Stormlab's Node script `tsx.cjs` starts esbuild to compile one file for
/// `tsx`. That process bypasses the library's connection filter and virtual time, but is allowed because it only
/// transforms its standard input and exits.
pub const ONE_SHOT_COMPILER_NAME: &[u8] = b"esbuild-transform\0";

/// Why the executable `file_name` bypasses the library, if it does.
pub fn find_bypass_reason(file_name: &[u8], header: &[u8]) -> Option<&'static str> {
    const INTERPRETER_SEGMENT: [u8; 4] = 3u32.to_le_bytes();
    const PROGRAM_HEADER_SIZE: usize = 56;
    // glibc's own tools are static, and Python runs them to find libraries. They connect to nothing.
    let is_loader = [&b"ldconfig"[..], b"ld-linux", b"ld.so"].iter().any(|name| file_name.starts_with(name));
    if is_loader || !header.starts_with(b"\x7fELF") {
        return None;
    }
    let contains = |text: &[u8]| header.windows(text.len()).any(|window| window == text);
    if header.get(4) != Some(&2) || contains(b"/ld-musl") {
        return Some("is not linked against 64-bit glibc");
    }
    let segment_table_offset = usize::try_from(u64::from_le_bytes(*header.get(32..)?.first_chunk()?)).ok()?;
    let segment_count = usize::from(u16::from_le_bytes(*header.get(56..)?.first_chunk()?));
    let segments = header.get(segment_table_offset..)?.get(..segment_count * PROGRAM_HEADER_SIZE)?;
    if !segments.chunks(PROGRAM_HEADER_SIZE).any(|segment| segment.starts_with(&INTERPRETER_SEGMENT)) {
        return Some("is statically linked");
    }
    // The type and the name of the note that holds a Go build id.
    contains(b"\x04\0\0\0Go\0\0").then_some("is a Go program, which makes its own system calls")
}
