"""A real SMTP server on loopback."""

import asyncio
import email
import email.policy
import socket
import ssl
import subprocess
import threading

from aiosmtpd.smtp import SMTP, AuthResult

from harness import DEADLINE, wait_until

LOGIN = ("belfry", "s3 cret")


def self_signed(folder):
    """A certificate for 127.0.0.1, and a server's context that presents it."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    subject = "-subj /CN=server -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    command = f"openssl req -x509 -newkey ed25519 -nodes -days 2 {subject}".split()
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return certificate, context


class MailServer:
    """`refusals` maps an address, the sender's or a recipient's, to the answer that it gets."""

    def __init__(self):
        self.socket = socket.socket()
        self.socket.bind(("127.0.0.1", 0))
        self.port = self.socket.getsockname()[1]
        self.mails, self.refusals, self._server = [], {}, None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def listen(self, implicit_tls=None, **options):
        """Until this is called, the port is the server's own and refuses connections."""

        def session():
            return SMTP(self, hostname="mail.test", authenticator=self.check_login, loop=self._loop, **options)

        serving = self._loop.create_server(session, sock=self.socket, ssl=implicit_tls)
        self._server = asyncio.run_coroutine_threadsafe(serving, self._loop).result(DEADLINE)
        return self

    def check_login(self, server, session, envelope, mechanism, login):
        return AuthResult(success=(login.login.decode(), login.password.decode()) == LOGIN, handled=False)

    async def handle_MAIL(self, server, session, envelope, address, options):
        if address not in self.refusals:
            envelope.mail_from = address
        return self.refusals.get(address, "250 OK")

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails += [(address, mail) for address in envelope.rcpt_tos]
        return "250 OK"

    def inbox(self, address="ops@example.com"):
        return [mail for to, mail in self.mails if to == address]

    def wait_for(self, count, address="ops@example.com"):
        """All that the address has got, once that is at least `count`."""
        wait_until(lambda: len(self.inbox(address)) >= count, lambda: f"{count} mails: {subjects(self.inbox(address))}")
        return self.inbox(address)

    def close(self):
        async def end():
            (self._server or self.socket).close()
            sessions = asyncio.all_tasks() - {asyncio.current_task()}
            for session in sessions:
                session.cancel()
            await asyncio.gather(*sessions, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(end(), self._loop).result(DEADLINE)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def subjects(mails):
    return [mail["Subject"].removeprefix("[Belfry] ") for mail in mails]


def facts(mail):
    """The lines below the headline."""
    return dict(line.split(": ", 1) for line in mail.get_content().splitlines()[2:] if line)
