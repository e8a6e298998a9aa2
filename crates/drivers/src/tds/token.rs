//! The first byte of each token in an answer.

pub const COLUMNS: u8 = 0x81;
pub const ROW: u8 = 0xD1;
pub const ROW_WITH_NULL_MAP: u8 = 0xD2;
pub const DONE: u8 = 0xFD;
pub const DONE_PROCEDURE: u8 = 0xFE;
pub const DONE_IN_PROCEDURE: u8 = 0xFF;
pub const ERROR: u8 = 0xAA;
pub const INFO: u8 = 0xAB;
pub const LOGIN_ACK: u8 = 0xAD;
pub const FEATURES_ACK: u8 = 0xAE;
pub const ENVIRONMENT_CHANGE: u8 = 0xE3;
pub const RETURN_STATUS: u8 = 0x79;
pub const RETURN_VALUE: u8 = 0xAC;
pub const TABLE_NAMES: u8 = 0xA4;
pub const COLUMN_INFO: u8 = 0xA5;
pub const ORDER: u8 = 0xA9;
