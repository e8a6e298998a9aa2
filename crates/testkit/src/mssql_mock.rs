//! Microsoft's mock of SQL Server. It runs no SQL, but its side of TLS and of the login is not of our making.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use mssql_mock_tds::server::ConnectionStore;
use mssql_mock_tds::{ColumnDefinition, ColumnValue, MockTdsServer, QueryResponse, Row, SqlDataType};
use native_tls::Identity;
use tempfile::TempDir;
use tokio::sync::Mutex;

use crate::mssql::RUNTIME;
use crate::output_of;

const ANY_PORT: &str = "127.0.0.1:0";
/// What `sqlfleet doctor` asks. The mock knows a query only by its whole text.
const INSPECTION: &str = "select cast(db_name() as nvarchar(128)), cast(databasepropertyex(db_name(), 'Updateability') as nvarchar(128)), \
     @@servername, (select convert(varchar(30), create_date, 126) from sys.databases where name = 'tempdb')";

/// It has one database, `app`.
pub struct MssqlMock {
    pub port: u16,
    folder: TempDir,
    connections: Arc<Mutex<ConnectionStore>>,
}

impl MssqlMock {
    pub fn plain() -> Self {
        Self::start(async |_| MockTdsServer::new(ANY_PORT).await)
    }

    pub fn with_tls() -> Self {
        Self::start(async |identity| MockTdsServer::new_with_tls(ANY_PORT, Some(identity)).await)
    }

    pub fn with_tds_8() -> Self {
        Self::start(async |identity| MockTdsServer::new_with_strict_tls(ANY_PORT, identity).await)
    }

    pub fn redirecting_to(port: u16) -> Self {
        Self::start(async |_| MockTdsServer::new_with_redirection(ANY_PORT, "127.0.0.1", port).await)
    }

    /// It is for `localhost`, and is its own authority.
    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("certificate")
    }

    /// The Entra ID tokens that it has read from logins.
    pub fn tokens(&self) -> Vec<String> {
        self.connections.blocking_lock().all().values().filter_map(|it| it.received_token_as_string()).collect()
    }

    fn start(listen: impl AsyncFnOnce(Identity) -> std::io::Result<MockTdsServer>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let server = RUNTIME.block_on(listen(new_identity(&folder))).unwrap();
        let columns = vec![ColumnDefinition::new("", SqlDataType::NVarChar); 4];
        let row = Row::new(
            ["app", "READ_WRITE", "mock", "2027-01-01"].map(|text| ColumnValue::NVarChar(text.to_owned())).to_vec(),
        );
        server.query_registry().blocking_lock().register(INSPECTION, QueryResponse::new(columns, vec![row]));
        let (port, connections) = (server.local_addr().port(), server.connection_store());
        RUNTIME.spawn(server.run());
        Self { port, folder, connections }
    }
}

/// Leaves its certificate and key in the folder.
pub(crate) fn new_identity(folder: &TempDir) -> Identity {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=localhost \
                   -addext subjectAltName=DNS:localhost -keyout key -out certificate";
    output_of(Command::new("openssl").current_dir(folder).args(request.split_whitespace()));
    let [certificate, key] = ["certificate", "key"].map(|name| std::fs::read(folder.path().join(name)).unwrap());
    Identity::from_pkcs8(&certificate, &key).unwrap()
}
