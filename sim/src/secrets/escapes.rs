//! Decodes the escapes that a target (the application under test) may apply to a value before it prints it, and keeps
//! the original offsets.

/// Decodes the escape at the start of its argument, and returns the decoded bytes and the escape's length.
pub(super) type Decoder = fn(&[u8]) -> Option<(Vec<u8>, usize)>;

pub(super) const DECODERS: [Decoder; 3] = [decode_backslash, decode_percent, decode_entity];

/// Text with one kind of escape decoded.
pub(super) struct DecodedText {
    pub bytes: Vec<u8>,
    /// The offset in the original text of each byte, and of the end.
    pub offsets: Vec<usize>,
}

/// Returns `None` if `text` has no escape that `decoder` knows.
pub(super) fn decode_text(text: &[u8], decoder: Decoder) -> Option<DecodedText> {
    let (mut bytes, mut offsets, mut offset) = (Vec::new(), Vec::new(), 0);
    while offset < text.len() {
        let mut length = 1;
        if let Some((decoded, escape_length)) = decoder(&text[offset..]) {
            bytes.extend(decoded);
            length = escape_length;
        } else {
            bytes.push(text[offset]);
        }
        offsets.resize(bytes.len(), offset);
        offset += length;
    }
    offsets.push(text.len());
    (bytes != text).then_some(DecodedText { bytes, offsets })
}

fn parse_number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

fn encode_character(code_point: u32) -> Option<Vec<u8>> {
    Some(char::from_u32(code_point)?.to_string().into_bytes())
}

/// The string literals of JSON, Python and JavaScript.
fn decode_backslash(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    match text.strip_prefix(b"\\")? {
        [b'n', ..] => Some((vec![b'\n'], 2)),
        [b'r', ..] => Some((vec![b'\r'], 2)),
        [b't', ..] => Some((vec![b'\t'], 2)),
        [b'x', remaining_bytes @ ..] => Some((vec![parse_number(remaining_bytes.get(..2)?, 16)? as u8], 4)),
        // One UTF-16 code unit, or a surrogate pair.
        [b'u', ..] => [6, 12].into_iter().find_map(|length| {
            let literal = [b"\"", text.get(..length)?, b"\""].concat();
            Some((serde_json::from_slice::<String>(&literal).ok()?.into_bytes(), length))
        }),
        [byte, ..] if byte.is_ascii_punctuation() => Some((vec![*byte], 2)),
        _ => None,
    }
}

fn decode_percent(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    Some((vec![parse_number(text.strip_prefix(b"%")?.get(..2)?, 16)? as u8], 3))
}

/// The character references that HTML and XML encoders write.
fn decode_entity(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    let remaining_bytes = text.strip_prefix(b"&")?;
    let name = &remaining_bytes[..remaining_bytes.iter().take(10).position(|&byte| byte == b';')?];
    let code_point = match name {
        b"amp" => '&'.into(),
        b"lt" => '<'.into(),
        b"gt" => '>'.into(),
        b"quot" => '"'.into(),
        b"apos" => '\''.into(),
        [b'#', b'x' | b'X', digits @ ..] => parse_number(digits, 16)?,
        [b'#', digits @ ..] => parse_number(digits, 10)?,
        _ => return None,
    };
    Some((encode_character(code_point)?, name.len() + 2))
}
