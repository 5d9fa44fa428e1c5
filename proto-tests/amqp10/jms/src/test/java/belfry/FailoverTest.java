package belfry;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import jakarta.jms.TransactionRolledBackException;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Isolated;

/** Asks on standard output for the broker to be restarted, and waits for a line on standard input. */
@Isolated
class FailoverTest extends JmsTest {
    @Test
    void aFailoverConnectionCarriesOnAfterARestart() throws Exception {
        String url = "failover:(" + URL + ")?failover.maxReconnectDelay=200";
        connection = connect(url, name);
        session = connection.createSession();
        MessageConsumer consumer = session.createConsumer(queue);
        MessageConsumer subscriber = session.createDurableConsumer(topic, "s");
        MessageProducer producer = session.createProducer(queue);
        send(limited, "unacknowledged");
        MessageConsumer holding = connection.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(limited);
        assertEquals("unacknowledged#1", delivery(receive(holding)));
        Session transacted = connection.createSession(Session.SESSION_TRANSACTED);
        transacted.createProducer(queue).send(transacted.createTextMessage("uncommitted"));

        System.out.println("Restart the broker, then press Enter.");
        assertNotNull(new BufferedReader(new InputStreamReader(System.in)).readLine());

        producer.send(session.createTextMessage("after"));
        assertThrows(TransactionRolledBackException.class, transacted::commit);
        assertEquals(List.of("after"), drain(queue, consumer));
        send(topic, "published");
        assertEquals("published", text(receive(subscriber)));
        assertEquals("unacknowledged#2!", delivery(receive(holding)));
    }
}
