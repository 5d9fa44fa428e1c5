//! Drives a broker on the given loopback port with lapin, and prints the name of each case that passes.

use anyhow::{Context, Result};
use futures_lite::StreamExt;
use lapin::message::Delivery;
use lapin::options::*;
use lapin::types::{AMQPValue, DecimalValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer};

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

#[tokio::main]
async fn main() -> Result<()> {
    let port = std::env::args().nth(1).context("the port is missing")?;
    let connection =
        Connection::connect(&format!("amqp://127.0.0.1:{port}"), ConnectionProperties::default()).await?;
    run(&connection, "confirms", confirms).await?;
    run(&connection, "field types", field_types).await?;
    run(&connection, "returns", returns).await?;
    run(&connection, "redelivery", redelivery).await?;
    run(&connection, "dead letters", dead_letters).await?;
    run(&connection, "cancellation", cancellation).await?;
    run(&connection, "errors", errors).await?;
    run(&connection, "direct reply", direct_reply).await?;
    Ok(connection.close(200, "done".into()).await?)
}

async fn run(
    connection: &Connection,
    name: &str,
    case: impl AsyncFn(&Channel, &str) -> Result<()>,
) -> Result<()> {
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    case(&channel, &declare(&channel, table([])).await?).await.with_context(|| name.to_owned())?;
    println!("{name}");
    Ok(())
}

fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(name.into(), value);
    }
    table
}

fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

async fn declare(channel: &Channel, arguments: FieldTable) -> Result<String> {
    let options = QueueDeclareOptions { exclusive: true, ..Default::default() };
    Ok(channel.queue_declare("".into(), options, arguments).await?.name().to_string())
}

async fn send(channel: &Channel, queue: &str, body: &[u8], properties: BasicProperties) -> Result<()> {
    let confirm =
        channel.basic_publish("".into(), queue.into(), Default::default(), body, properties).await?;
    assert_eq!(confirm.await?, Confirmation::Ack(None));
    Ok(())
}

async fn consume(channel: &Channel, queue: &str) -> Result<Consumer> {
    let options = BasicConsumeOptions { no_ack: queue == REPLY_TO, ..Default::default() };
    Ok(channel.basic_consume(queue.into(), "".into(), options, table([])).await?)
}

async fn next(consumer: &mut Consumer) -> Result<Delivery> {
    Ok(consumer.next().await.context("the consumer was cancelled")??)
}

async fn confirms(channel: &Channel, queue: &str) -> Result<()> {
    channel
        .queue_bind(
            queue.into(),
            "amq.topic".into(),
            format!("{queue}.*").into(),
            Default::default(),
            table([]),
        )
        .await?;
    let mut pending = Vec::new();
    for n in 0..500 {
        let (key, persistent) = (format!("{queue}.{n}"), BasicProperties::default().with_delivery_mode(2));
        let body = n.to_string().into_bytes();
        pending.push(
            channel
                .basic_publish("amq.topic".into(), key.into(), Default::default(), &body, persistent)
                .await?,
        );
    }
    channel.basic_qos(10, Default::default()).await?;
    let mut consumer = consume(channel, queue).await?;
    for (n, confirm) in pending.into_iter().enumerate() {
        assert_eq!(confirm.await?, Confirmation::Ack(None));
        let delivery = next(&mut consumer).await?;
        assert_eq!(delivery.data, n.to_string().as_bytes());
        delivery.ack(Default::default()).await?;
    }
    Ok(())
}

async fn field_types(channel: &Channel, queue: &str) -> Result<()> {
    use AMQPValue::*;
    let widths =
        vec![ShortShortInt(-1), ShortShortUInt(255), ShortInt(-2), ShortUInt(65535), LongUInt(u32::MAX)];
    let headers = table([
        ("widths", FieldArray(widths.into())),
        ("nested", FieldTable(table([("text", text("zwölf")), ("nothing", Void), ("float", Float(1.5))]))),
        ("price", DecimalValue(self::DecimalValue { scale: 2, value: 125 })),
        ("time", Timestamp(1234)),
    ]);
    let (properties, body) =
        (BasicProperties::default().with_headers(headers), [0, 206, 255].repeat(100_000));
    send(channel, queue, &body, properties.clone()).await?;
    let delivery = next(&mut consume(channel, queue).await?).await?;
    assert_eq!(delivery.properties, properties);
    assert!(delivery.data == body);
    Ok(())
}

async fn returns(channel: &Channel, queue: &str) -> Result<()> {
    let options = BasicPublishOptions { mandatory: true, ..Default::default() };
    let confirm = channel
        .basic_publish("amq.direct".into(), queue.into(), options, b"back", Default::default())
        .await?;
    let returned = confirm.await?.take_message().context("nothing was returned")?;
    assert_eq!((returned.reply_code, &returned.data[..]), (312, &b"back"[..]));
    Ok(())
}

async fn redelivery(channel: &Channel, queue: &str) -> Result<()> {
    let mut consumer = consume(channel, queue).await?;
    send(channel, queue, b"a", Default::default()).await?;
    let first = next(&mut consumer).await?;
    first.reject(BasicRejectOptions { requeue: true }).await?;
    assert_eq!((first.redelivered, next(&mut consumer).await?.redelivered), (false, true));
    Ok(())
}

async fn dead_letters(channel: &Channel, dead: &str) -> Result<()> {
    let arguments = table([
        ("x-message-ttl", AMQPValue::ShortShortUInt(10)),
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text(dead)),
    ]);
    send(channel, &declare(channel, arguments).await?, b"a", Default::default()).await?;
    let letter = next(&mut consume(channel, dead).await?).await?;
    let headers = letter.properties.headers().as_ref().context("no headers")?.inner();
    let deaths = headers["x-death"].as_array().context("no array")?.as_slice();
    let death = deaths[0].as_field_table().context("no table")?.inner();
    assert_eq!((&death["count"], &death["reason"]), (&AMQPValue::LongLongInt(1), &text("expired")));
    Ok(())
}

async fn cancellation(channel: &Channel, queue: &str) -> Result<()> {
    let mut consumer = consume(channel, queue).await?;
    channel.queue_delete(queue.into(), Default::default()).await?;
    assert!(consumer.next().await.is_none());
    Ok(())
}

async fn errors(channel: &Channel, queue: &str) -> Result<()> {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    let refusal = channel.queue_declare(format!("no-{queue}").into(), passive, table([])).await.unwrap_err();
    assert!(refusal.to_string().contains("NOT_FOUND - no queue"), "{refusal}");
    Ok(())
}

async fn direct_reply(channel: &Channel, queue: &str) -> Result<()> {
    let (mut requests, mut replies) = (consume(channel, queue).await?, consume(channel, REPLY_TO).await?);
    send(channel, queue, b"ping", BasicProperties::default().with_reply_to(REPLY_TO.into())).await?;
    let address = next(&mut requests).await?.properties.reply_to().clone().context("no reply-to")?;
    send(channel, address.as_str(), b"pong", Default::default()).await?;
    assert_eq!(next(&mut replies).await?.data, b"pong");
    Ok(())
}
