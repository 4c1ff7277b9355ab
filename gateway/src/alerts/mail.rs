//! Sends alerts as plain-text e-mail through an SMTP server.

use anyhow::Context;
use lettre::message::MessageBuilder;
use lettre::message::header::ContentType;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};

use super::Alert;
use crate::config::args::AlertArgs;

pub struct MailSender {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    /// With the sender and the recipients.
    template: MessageBuilder,
}

impl MailSender {
    pub fn new(url: &str, args: &AlertArgs) -> anyhow::Result<MailSender> {
        crate::protocol::tls::install_provider();
        // The parser's message may quote the password.
        let server = AsyncSmtpTransport::<Tokio1Executor>::from_url(url).ok().context(
            "--smtp must be smtps://user:password@host, smtp://user:password@host?tls=required or smtp://host:25",
        )?;
        let sender = args.notify_from.as_ref().or(args.notify_email.first()).context("--smtp needs --notify-email")?;
        let template = Message::builder().from(sender.clone()).header(ContentType::TEXT_PLAIN);
        Ok(MailSender {
            transport: server.build(),
            template: args.notify_email.iter().cloned().fold(template, MessageBuilder::to),
        })
    }

    pub(super) async fn send(&self, subject: &str, alert: &Alert) -> anyhow::Result<()> {
        let body = format!("{}\n\nEvent: {}\nTime: {}\n", alert.text, alert.event, alert.at);
        let message = self.template.clone().subject(format!("[cubegate] {subject}")).body(body)?;
        self.transport.send(message).await.map(drop).context("the mail server did not take it")
    }
}
