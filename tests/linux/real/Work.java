import java.nio.ByteBuffer;
import java.util.stream.IntStream;
import java.util.zip.Deflater;

/** Native buffers on several threads, and two errors that the JVM detects with its own SIGSEGV handler. */
public class Work {
  static int[] missing;

  static int deflate(int size) {
    Deflater deflater = new Deflater();
    deflater.setInput(ByteBuffer.allocateDirect(size));
    deflater.finish();
    int length = deflater.deflate(new byte[size + 100]);
    deflater.end();
    return length;
  }

  static int recurse(int depth) {
    return recurse(depth + 1) + 1;
  }

  public static void main(String[] arguments) {
    System.out.println(IntStream.range(1, 200).parallel().map(n -> deflate(n * n)).sum());
    try {
      System.out.println(missing.length);
    } catch (NullPointerException error) {
      System.out.println("null pointer");
    }
    try {
      recurse(0);
    } catch (StackOverflowError error) {
      System.out.println("stack overflow");
    }
    System.gc();
  }
}
