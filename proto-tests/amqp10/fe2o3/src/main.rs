//! fe2o3-amqp against the broker at the given port. It prints the name of each case that passes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::transaction::{
    Controller, Transaction, TransactionDischarge, TransactionPosting, TransactionRetirement,
};
use fe2o3_amqp::types::messaging::{
    AmqpValue, ApplicationProperties, Message, MessageAnnotations, Modified, Properties, Source, Target,
};
use fe2o3_amqp::types::primitives::{Binary, Value};
use fe2o3_amqp::{Connection, Delivery, Receiver, Sender, Session};
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

type Plain = Message<AmqpValue<Value>>;

struct Client {
    session: SessionHandle<()>,
    links: u32,
}

fn plain(value: impl Into<Value>) -> Plain {
    Message::builder().value(value.into()).build()
}

async fn take(receiver: &mut Receiver) -> Result<Message<Value>> {
    let delivery: Delivery<Value> = receiver.recv().await?;
    receiver.accept(&delivery).await?;
    Ok(delivery.into_message())
}

impl Client {
    fn name(&mut self) -> String {
        self.links += 1;
        format!("link{}", self.links)
    }

    async fn sender(&mut self, target: impl Into<Target>) -> Result<Sender> {
        Ok(Sender::builder().name(self.name()).target(target.into()).attach(&mut self.session).await?)
    }

    async fn receiver(&mut self, source: impl Into<Source>) -> Result<Receiver> {
        let builder = Receiver::builder().name(self.name()).source(source.into());
        Ok(builder.credit_mode(CreditMode::Auto(200)).attach(&mut self.session).await?)
    }

    async fn send(&mut self, target: impl Into<Target>, message: Plain) -> Result<()> {
        let mut sender = self.sender(target).await?;
        assert!(sender.send(message).await?.is_accepted());
        Ok(sender.close().await?)
    }

    async fn take(&mut self, source: impl Into<Source>) -> Result<Message<Value>> {
        let mut receiver = self.receiver(source).await?;
        let message = take(&mut receiver).await?;
        receiver.close().await?;
        Ok(message)
    }

    async fn types(&mut self) -> Result<()> {
        let body = Value::List(vec![Value::Char('é'), Value::Ushort(1), Value::Null]);
        let properties = ApplicationProperties::builder().insert("short", -1_i16).insert("real", 1.5).build();
        self.send(
            "types",
            Message { application_properties: Some(properties.clone()), ..plain(body.clone()) },
        )
        .await?;
        let received = self.take("types").await?;
        assert_eq!((received.body, received.application_properties), (body, Some(properties)));
        Ok(())
    }

    async fn large(&mut self) -> Result<()> {
        let body = Value::Binary(Binary::from(b"0123456".repeat(300_000)));
        self.send("large", plain(body.clone())).await?;
        assert!(self.take("large").await?.body == body);
        Ok(())
    }

    async fn many(&mut self) -> Result<()> {
        let mut sender = self.sender("many").await?;
        let mut outcomes = Vec::new();
        for number in 0..3000 {
            outcomes.push(sender.send_batchable(plain(number)).await?);
        }
        for outcome in outcomes {
            assert!(outcome.await?.is_accepted());
        }
        let mut receiver = self.receiver("many").await?;
        for number in 0..3000 {
            assert_eq!(take(&mut receiver).await?.body, Value::Int(number));
        }
        sender.close().await?;
        Ok(receiver.close().await?)
    }

    async fn outcomes(&mut self) -> Result<()> {
        self.send("outcomes", plain("a")).await?;
        let mut receiver = self.receiver("outcomes").await?;
        let first: Delivery<Value> = receiver.recv().await?;
        receiver.release(&first).await?;
        let second: Delivery<Value> = receiver.recv().await?;
        let failed =
            Modified { delivery_failed: Some(true), undeliverable_here: None, message_annotations: None };
        receiver.modify(&second, failed).await?;
        let third: Delivery<Value> = receiver.recv().await?;
        assert_eq!(third.message().header.as_ref().map(|header| header.delivery_count), Some(1));
        receiver.reject(&third, None).await?;
        assert_eq!(self.take("DLQ.outcomes").await?.body, Value::from("a"));
        Ok(receiver.close().await?)
    }

    async fn selector(&mut self) -> Result<()> {
        for size in 0..3 {
            let properties = ApplicationProperties::builder().insert("size", size).build();
            self.send("selector", Message { application_properties: Some(properties), ..plain(size) })
                .await?;
        }
        let filter =
            Described { descriptor: Descriptor::Code(0x0000_468c_0000_0004), value: Value::from("size > 1") };
        let source = Source::builder().address("selector").add_to_filter("mine", filter).build();
        assert_eq!(self.take(source).await?.body, Value::Int(2));
        Ok(())
    }

    async fn delay(&mut self) -> Result<()> {
        let before = Instant::now();
        let annotations = MessageAnnotations::builder().insert("x-opt-delivery-delay", 300_u32).build();
        self.send("delay", Message { message_annotations: Some(annotations), ..plain("later") }).await?;
        self.take("delay").await?;
        assert!(before.elapsed() >= Duration::from_millis(300));
        Ok(())
    }

    async fn reply(&mut self) -> Result<()> {
        let mut receiver = self.receiver(Source::builder().dynamic(true).build()).await?;
        let address =
            receiver.source().as_ref().and_then(|source| source.address.clone()).context("no address")?;
        let properties = Properties::builder().to(address).build();
        self.send(Target::default(), Message { properties: Some(properties), ..plain("pong") }).await?;
        assert_eq!(take(&mut receiver).await?.body, Value::from("pong"));
        Ok(receiver.close().await?)
    }

    async fn refusal(&mut self) -> Result<()> {
        let error = self.receiver("temp-queue://gone").await.err().context("it was not refused")?;
        assert!(format!("{error:?}").contains("NotFound"), "{error:?}");
        Ok(())
    }

    async fn transactions(&mut self) -> Result<()> {
        self.send("in", plain("a")).await?;
        let controller = Controller::attach(&mut self.session, "controller").await?;
        let (mut receiver, mut sender) = (self.receiver("in").await?, self.sender("out").await?);
        let dropped = Transaction::declare(&controller, None).await?;
        dropped.post(&mut sender, plain("dropped")).await?;
        dropped.rollback().await?;

        let delivery: Delivery<Value> = receiver.recv().await?;
        let kept = Transaction::declare(&controller, None).await?;
        kept.accept(&mut receiver, &delivery).await?;
        kept.post(&mut sender, plain("kept")).await?;
        kept.commit().await?;
        controller.close().await?;
        sender.close().await?;
        receiver.close().await?;

        assert_eq!(self.take("out").await?.body, Value::from("kept"));
        self.send("in", plain("marker")).await?;
        assert_eq!(self.take("in").await?.body, Value::from("marker"));
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let port = std::env::args().nth(1).context("give the broker's port")?;
    let mut connection = Connection::open("fe2o3", format!("amqp://127.0.0.1:{port}").as_str()).await?;
    // Each case has its own session, because the client mishandles the next link after a refused one.
    macro_rules! run {
        ($($case:ident),*) => {$(
            let mut client = Client { session: Session::begin(&mut connection).await?, links: 0 };
            client.$case().await.context(stringify!($case))?;
            client.session.end().await?;
            println!(stringify!($case));
        )*};
    }
    run!(types, large, many, outcomes, selector, delay, reply, refusal, transactions);
    Ok(connection.close().await?)
}
