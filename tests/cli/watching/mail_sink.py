"""A mail server that prints its port, and appends each mail to mails.jsonl."""

import asyncio, email, email.policy, json, ssl, sys
from aiosmtpd.smtp import SMTP, AuthResult

scheme, password = sys.argv[1:]
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("mail.pem", "mail.key")


class Handler:
    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        headers = {name.lower(): str(value) for name, value in mail.items()}
        with open("mails.jsonl", "a") as file:
            print(json.dumps({"to": envelope.rcpt_tos, "headers": headers, "body": mail.get_content()}), file=file)
        return "250 OK"


def check(server, session, envelope, mechanism, login):
    return AuthResult(success=(login.login, login.password) == (b"mailer", password.encode()), handled=False)


def session():
    if scheme == "plain":
        return SMTP(Handler(), hostname="sink")
    starts = scheme == "smtp"
    return SMTP(Handler(), hostname="sink", tls_context=tls if starts else None, require_starttls=starts,
                authenticator=check, auth_required=True, auth_require_tls=starts)


async def main():
    server = await asyncio.get_running_loop().create_server(session, "127.0.0.1", 0, ssl=tls if scheme == "smtps" else None)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
