package fatwood;

import fatwood.FatwoodException.Status;
import java.io.IOException;
import java.io.InputStream;
import java.lang.foreign.Arena;
import java.lang.foreign.SymbolLookup;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Unpacks the jar's libraries beside a link to torch, which is where they look for it. */
final class Libraries {
  private static final String HOW =
      " Set the property fatwood.torch, or the variable FATWOOD_TORCH, to the folder that"
      + " `python3 -c 'import torch; print(torch.__path__[0])'` prints.";

  private static Path folder;
  private static SymbolLookup cpu;
  private static boolean hasCuda;

  private Libraries() {}

  static synchronized SymbolLookup cpu() {
    if (cpu == null) {
      cpu = load("libfatwood.so");
    }
    return cpu;
  }

  /** The CUDA library is loaded only for a CUDA device, so a CPU-only torch serves the CPU. */
  static synchronized String prepare(String device) {
    cpu();
    if (device.startsWith("cuda") && !hasCuda) {
      load("libfatwood_cuda.so");
      hasCuda = true;
    }
    return device;
  }

  private static SymbolLookup load(String name) {
    try {
      if (folder == null) {
        Path torch = findTorch();
        Path made = temporary(Files.createTempDirectory("fatwood"));
        temporary(Files.createSymbolicLink(made.resolve("torch"), torch));
        folder = temporary(Files.createDirectory(made.resolve("lib")));
      }
      Path library = temporary(folder.resolve(name));
      if (!Files.exists(library)) {
        Files.write(library, resource("lib/" + name));
      }
      return open(library);
    } catch (IOException error) {
      throw failure("Cannot unpack " + name + ": " + error + ". Set java.io.tmpdir.");
    }
  }

  @SuppressWarnings("restricted")
  private static SymbolLookup open(Path library) {
    try {
      System.load(library.toString()); // Its error has the loader's own reason.
      return SymbolLookup.libraryLookup(library, Arena.global());
    } catch (UnsatisfiedLinkError error) {
      throw failure("Cannot load " + error.getMessage()
          + ". It needs the jar's platform, a java.io.tmpdir that allows programs, and for CUDA"
          + " a torch with CUDA.");
    }
  }

  private static Path findTorch() throws IOException {
    String manifest = new String(resource("manifest.json"), StandardCharsets.UTF_8);
    String needed = minorVersion("\"torch\": \"", manifest);
    String given = System.getProperty("fatwood.torch", System.getenv("FATWOOD_TORCH"));
    if (given == null || given.isBlank()) {
      throw failure("Fatwood needs an installed torch " + needed + "." + HOW);
    }
    Path torch = Path.of(given.strip()).toAbsolutePath();
    if (!Files.exists(torch.resolve("lib/libtorch_cpu.so"))) {
      throw failure(torch + " has no lib/libtorch_cpu.so." + HOW);
    }
    // Those of the wheel and of the libtorch archive.
    for (Path file : new Path[] {torch.resolve("version.py"), torch.resolve("build-version")}) {
      if (Files.exists(file)) {
        String found = minorVersion("(?m)^(?:__version__ = ['\"])?", Files.readString(file));
        if (!needed.equals(found)) {
          throw failure("This jar needs torch " + needed + ", and " + torch + " is " + found + ".");
        }
      }
    }
    return torch;
  }

  private static String minorVersion(String prefix, String text) {
    Matcher matcher = Pattern.compile(prefix + "(\\d+\\.\\d+)").matcher(text);
    return matcher.find() ? matcher.group(1) : "of an unknown version";
  }

  private static byte[] resource(String name) throws IOException {
    try (InputStream stream = Libraries.class.getResourceAsStream("native/" + name)) {
      if (stream == null) {
        throw failure("The class path lacks fatwood/native/" + name + ". Use the release's jar.");
      }
      return stream.readAllBytes();
    }
  }

  private static Path temporary(Path path) {
    path.toFile().deleteOnExit();
    return path;
  }

  private static FatwoodException failure(String message) {
    return new FatwoodException(Status.CANNOT_ACCESS, message);
  }
}
