import java.nio.file.Path;
import org.apache.activemq.artemis.core.server.JournalType;
import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;

/** Artemis, as the broker.xml that is named says. It has no web server and no remote JMX. */
public final class Peer {
    public static void main(String[] arguments) throws Exception {
        var broker = new EmbeddedActiveMQ().setConfigResourcePath(Path.of(arguments[0]).toUri().toString());
        var server = broker.start().getActiveMQServer();
        // Without libaio it would go on with its slower journal, and after a failure with none at all.
        if (!server.isActive() || server.getConfiguration().getJournalType() != JournalType.ASYNCIO) {
            System.out.println("Artemis did not start with the ASYNCIO journal");
            System.exit(1);
        }
        System.out.println("peer ready");
        Thread.currentThread().join();
    }
}
