import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.security.MessageDigest;
import java.util.HexFormat;

/** Fetches one URL with the token in $KEY and one without; prints protocols and SHA-256s. */
public class Fetch {
    static void fetch(HttpRequest.Builder request) throws Exception {
        var reply = HttpClient.newHttpClient()
                .send(request.build(), HttpResponse.BodyHandlers.ofByteArray());
        var hash = MessageDigest.getInstance("SHA-256").digest(reply.body());
        System.out.println(reply.version() + " " + HexFormat.of().formatHex(hash));
    }

    public static void main(String[] urls) throws Exception {
        fetch(HttpRequest.newBuilder(URI.create(urls[0]))
                .header("Authorization", "Bearer " + System.getenv("KEY")));
        fetch(HttpRequest.newBuilder(URI.create(urls[1])));
    }
}
