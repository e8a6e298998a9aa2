"""A mail server that prints its port, and appends each mail to mails.jsonl."""

import asyncio
import email
import email.policy
import json
import ssl
import sys

from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session

scheme, password = sys.argv[1:]
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("mail.pem", "mail.key")


def keep(mail: dict[str, object]) -> None:
    with open("mails.jsonl", "a") as file:
        print(json.dumps(mail), file=file)


class Handler:
    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        headers = {name.lower(): str(value) for name, value in mail.items()}
        keep({"to": envelope.rcpt_tos, "headers": headers, "body": mail.get_content()})
        return "250 OK"


def check(server: SMTP, session: Session, envelope: Envelope, mechanism: str, login: LoginPassword) -> AuthResult:
    return AuthResult(success=(login.login, login.password) == (b"mailer", password.encode()), handled=False)


def session() -> SMTP:
    if scheme == "plain":
        return SMTP(Handler(), hostname="sink")
    starts = scheme == "smtp"
    return SMTP(
        Handler(),
        hostname="sink",
        tls_context=tls if starts else None,
        require_starttls=starts,
        authenticator=check,
        auth_required=True,
        auth_require_tls=starts,
    )


async def main() -> None:
    server = await asyncio.get_running_loop().create_server(
        session, "127.0.0.1", 0, ssl=tls if scheme == "smtps" else None
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
