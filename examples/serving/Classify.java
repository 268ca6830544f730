import fatwood.Program;
import fatwood.Tensor;
import java.nio.file.Path;
import java.util.Scanner;

/**
 * Classifies the quickstart's digits from Java. It reads rows of 64 numbers, and prints each row's
 * scores.
 *
 * <p>java --enable-native-access=ALL-UNNAMED -Dfatwood.torch=DIR -cp JAR Classify.java digits.fw
 */
public final class Classify {
  public static void main(String[] arguments) {
    try (Program program = Program.load(Path.of(arguments[0]));
        Scanner numbers = new Scanner(System.in)) {
      float[] pixels = new float[64];
      while (numbers.hasNext()) {
        for (int i = 0; i < pixels.length; ++i) {
          pixels[i] = Float.parseFloat(numbers.next());
        }
        for (float score : program.run(Tensor.of(pixels, 1, 64)).getFirst().floats()) {
          System.out.print(score + " ");
        }
        System.out.println();
      }
    }
  }
}
