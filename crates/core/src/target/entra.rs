//! Which Microsoft Entra ID token a server takes, and when it is safe to send one.

use super::address::is_loopback_host;
use super::{Endpoint, SslMode};
use crate::Engine;

struct Cloud {
    /// Of Azure SQL's hosts, and of every token's audience.
    domain: &'static str,
    /// Of the PostgreSQL and MySQL hosts.
    open_source_domain: &'static str,
}

const PUBLIC: Cloud = Cloud { domain: "database.windows.net", open_source_domain: "database.azure.com" };
const CLOUDS: [Cloud; 3] = [
    PUBLIC,
    Cloud { domain: "database.usgovcloudapi.net", open_source_domain: "database.usgovcloudapi.net" },
    Cloud { domain: "database.chinacloudapi.cn", open_source_domain: "database.chinacloudapi.cn" },
];

impl Endpoint {
    /// Whether the host's name is that of one of Azure's own database services for this engine.
    pub fn is_in_azure(&self) -> bool {
        self.cloud().is_some()
    }

    /// A host with a name of the user's own is taken to be in the public cloud.
    pub fn token_scope(&self) -> String {
        let domain = self.cloud().unwrap_or(&PUBLIC).domain;
        match self.engine {
            // Azure SQL's audience ends in a slash of its own.
            Engine::Mssql => format!("https://{domain}//.default"),
            _ => format!("https://ossrdbms-aad.{domain}/.default"),
        }
    }

    /// Whoever reads a token can log in to any server of its scope. `host` is this one, or where a redirect leads.
    pub fn may_send_token_to(&self, host: &str) -> bool {
        self.ssl_mode == SslMode::VerifyFull || self.is_unix_socket() || is_loopback_host(host)
    }

    fn cloud(&self) -> Option<&'static Cloud> {
        CLOUDS.iter().find(|Cloud { domain, open_source_domain }| match self.engine {
            Engine::Mssql => self.host.ends_with(&format!(".{domain}")),
            Engine::Mysql => self.host.ends_with(&format!(".mysql.{open_source_domain}")),
            Engine::Postgres => self.host.ends_with(&format!(".postgres.{open_source_domain}")),
            Engine::Sqlite => false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Address;
    use super::*;

    fn endpoint(url: &str) -> Endpoint {
        let Ok(Address::Network(endpoint)) = Address::of_server(url, "/".as_ref()) else { panic!("{url}") };
        endpoint
    }

    #[test]
    fn the_host_decides_the_cloud_and_the_engine_the_scope() {
        for (url, is_in_azure, audience) in [
            ("mssql://a.database.windows.net", true, "database.windows.net/"),
            ("mssql://a.zone.database.usgovcloudapi.net", true, "database.usgovcloudapi.net/"),
            ("postgres://a.postgres.database.azure.com", true, "ossrdbms-aad.database.windows.net"),
            ("mysql://a.mysql.database.chinacloudapi.cn", true, "ossrdbms-aad.database.chinacloudapi.cn"),
            ("mssql://a.database.windows.net.invalid", false, "database.windows.net/"),
            ("postgres://apostgres.database.azure.com", false, "ossrdbms-aad.database.windows.net"),
        ] {
            assert_eq!(endpoint(url).is_in_azure(), is_in_azure, "{url}");
            assert_eq!(endpoint(url).token_scope(), format!("https://{audience}/.default"));
        }
    }

    #[test]
    fn a_token_needs_a_verified_name_or_loopback() {
        assert!(endpoint("mssql://db.invalid").may_send_token_to("db.invalid"));
        assert!(!endpoint("mssql://db.invalid?sslmode=verify-ca").may_send_token_to("db.invalid"));
        assert!(endpoint("mssql://localhost").may_send_token_to("127.0.0.1"));
        assert!(!endpoint("mssql://localhost").may_send_token_to("db.invalid"));
    }
}
