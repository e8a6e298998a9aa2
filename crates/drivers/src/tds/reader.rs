//! Reads little-endian fields from bytes that may end too soon.

#[derive(Debug)]
pub enum Unread {
    /// More bytes may mend it.
    Short,
    Malformed,
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Unread> {
        self.0.split_off(..length).ok_or(Unread::Short)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Unread> {
        self.take(N)?.try_into().or(Err(Unread::Short))
    }

    pub fn u8(&mut self) -> Result<u8, Unread> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Unread> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Unread> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Unread> {
        self.array().map(u64::from_le_bytes)
    }

    /// Bytes after a length of `WIDTH` bytes.
    pub fn counted<const WIDTH: usize>(&mut self) -> Result<&'a [u8], Unread> {
        let length = unsigned(self.take(WIDTH)?);
        self.take(length as usize)
    }

    /// UTF-16 after a length of `WIDTH` bytes, which counts its units.
    pub fn text<const WIDTH: usize>(&mut self) -> Result<String, Unread> {
        let length = unsigned(self.take(WIDTH)?);
        Ok(characters(self.take(2 * length as usize)?)
            .map(|read| read.unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect())
    }
}

/// Of up to 16 bytes.
pub fn unsigned(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u128::from(*byte))
}

/// `None` stands for half of a surrogate pair.
pub fn characters(utf16: &[u8]) -> impl Iterator<Item = Option<char>> {
    char::decode_utf16(utf16.as_chunks().0.iter().map(|unit| u16::from_le_bytes(*unit))).map(Result::ok)
}
