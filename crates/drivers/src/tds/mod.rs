//! What both ends of TDS share (<https://learn.microsoft.com/openspecs/windows_protocols/ms-tds/>): the SQL Server
//! driver is a client, and the agent's TDS listener is a server.

pub mod collation;
pub mod decode;
pub mod encode;
pub mod envelope;
pub mod prelogin;
pub mod reader;
pub mod token;
pub mod types;
pub mod wire;
