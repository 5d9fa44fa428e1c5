import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.MessageProperties;
import com.rabbitmq.client.Return;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;

/** Drives a broker on the given loopback port with RabbitMQ's Java client, and prints each case that passes. */
public final class Cases {
    private static final String REPLY_TO = "amq.rabbitmq.reply-to";

    private interface Case {
        void run(Channel channel, String queue) throws Exception;
    }

    private Cases() {}

    public static void main(String[] arguments) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setHost("127.0.0.1");
        factory.setPort(Integer.parseInt(arguments[0]));
        try (Connection connection = factory.newConnection()) {
            run(connection, "confirms", Cases::confirms);
            run(connection, "field types", Cases::fieldTypes);
            run(connection, "returns", Cases::returns);
            run(connection, "redelivery", Cases::redelivery);
            run(connection, "dead letters", Cases::deadLetters);
            run(connection, "cancellation", Cases::cancellation);
            run(connection, "errors", Cases::errors);
            run(connection, "direct reply", Cases::directReply);
            run(connection, "transactions", Cases::transactions);
        }
    }

    private static void run(Connection connection, String name, Case body) throws Exception {
        Channel channel = connection.createChannel();
        body.run(channel, channel.queueDeclare().getQueue());
        System.out.println(name);
    }

    private static void equal(Object got, Object expected) {
        if (!Objects.deepEquals(got, expected)) {
            throw new AssertionError("got " + got + ", expected " + expected);
        }
    }

    private static byte[] bytes(Object text) {
        return text.toString().getBytes(StandardCharsets.UTF_8);
    }

    private static BlockingQueue<Delivery> consume(Channel channel, String queue) throws IOException {
        BlockingQueue<Delivery> inbox = new LinkedBlockingQueue<>();
        channel.basicConsume(queue, queue.equals(REPLY_TO), (tag, delivery) -> inbox.add(delivery), tag -> {});
        return inbox;
    }

    private static void confirms(Channel channel, String queue) throws Exception {
        channel.confirmSelect();
        channel.queueBind(queue, "amq.topic", queue + ".*");
        for (int n = 0; n < 500; n++) {
            channel.basicPublish("amq.topic", queue + ".a", MessageProperties.PERSISTENT_BASIC, bytes(n));
        }
        channel.waitForConfirmsOrDie();
        channel.basicQos(10);
        BlockingQueue<Delivery> inbox = consume(channel, queue);
        for (int n = 0; n < 500; n++) {
            Delivery delivery = inbox.take();
            equal(delivery.getBody(), bytes(n));
            channel.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
        }
    }

    private static void fieldTypes(Channel channel, String queue) throws Exception {
        Map<String, Object> headers = Map.of(
                "widths", List.of((byte) -1, (short) -2, 3, 1L << 40, 1.5f, 2.5),
                "nested", Map.of("flag", true),
                "price", new BigDecimal("1.25"),
                "time", new Date(1_234_000));
        byte[] body = new byte[300_000];
        new Random(1).nextBytes(body);
        channel.basicPublish("", queue, new BasicProperties.Builder().headers(headers).build(), body);
        Delivery delivery = consume(channel, queue).take();
        equal(delivery.getProperties().getHeaders(), headers);
        equal(delivery.getBody(), body);
    }

    private static void returns(Channel channel, String queue) throws Exception {
        CompletableFuture<Return> returned = new CompletableFuture<>();
        channel.addReturnListener(returned::complete);
        channel.basicPublish("amq.direct", queue, true, null, bytes("back"));
        equal(returned.get().getReplyCode(), AMQP.NO_ROUTE);
        equal(returned.get().getBody(), bytes("back"));
    }

    private static void redelivery(Channel channel, String queue) throws Exception {
        BlockingQueue<Delivery> inbox = consume(channel, queue);
        channel.basicPublish("", queue, null, bytes("a"));
        equal(inbox.take().getEnvelope().isRedeliver(), false);
        channel.basicRecover();
        equal(inbox.take().getEnvelope().isRedeliver(), true);
    }

    private static void deadLetters(Channel channel, String dead) throws Exception {
        Map<String, Object> arguments =
                Map.of("x-message-ttl", 10, "x-dead-letter-exchange", "", "x-dead-letter-routing-key", dead);
        channel.basicPublish("", channel.queueDeclare("", false, true, false, arguments).getQueue(), null, bytes("a"));
        List<?> deaths = (List<?>) consume(channel, dead).take().getProperties().getHeaders().get("x-death");
        Map<?, ?> death = (Map<?, ?>) deaths.get(0);
        equal(death.get("count"), 1L);
        equal(death.get("reason").toString(), "expired");
        equal(death.get("time").getClass(), Date.class);
    }

    private static void cancellation(Channel channel, String queue) throws Exception {
        CompletableFuture<String> cancelled = new CompletableFuture<>();
        String mine = channel.basicConsume(queue, (tag, delivery) -> {}, (String tag) -> cancelled.complete(tag));
        channel.queueDelete(queue);
        equal(cancelled.get(), mine);
    }

    private static void errors(Channel channel, String queue) {
        try {
            channel.queueDeclarePassive("no-" + queue);
            throw new AssertionError("a missing queue was found");
        } catch (IOException expected) {
            AMQP.Channel.Close close = (AMQP.Channel.Close) channel.getCloseReason().getReason();
            equal(List.of(close.getReplyCode(), close.getClassId(), close.getMethodId()), List.of(404, 50, 10));
        }
    }

    private static void directReply(Channel channel, String queue) throws Exception {
        BlockingQueue<Delivery> replies = consume(channel, REPLY_TO);
        channel.basicPublish("", queue, new BasicProperties.Builder().replyTo(REPLY_TO).build(), bytes("ping"));
        channel.basicPublish("", consume(channel, queue).take().getProperties().getReplyTo(), null, bytes("pong"));
        equal(replies.take().getBody(), bytes("pong"));
    }

    private static void transactions(Channel channel, String queue) throws Exception {
        channel.txSelect();
        channel.basicPublish("", queue, null, bytes("rolled back"));
        channel.txRollback();
        channel.basicPublish("", queue, null, bytes("committed"));
        channel.txCommit();
        equal(consume(channel, queue).take().getBody(), bytes("committed"));
    }
}
