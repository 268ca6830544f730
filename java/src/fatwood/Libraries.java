package fatwood;

import fatwood.FatwoodException.Status;
import java.io.IOException;
import java.io.InputStream;
import java.lang.foreign.Arena;
import java.lang.foreign.SymbolLookup;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.Arrays;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Unpacks and loads the jar's libraries: libfatwood.so if the jar has it and a torch is named, and
 * otherwise the core for this platform.
 */
final class Libraries {
  private static final String HOW =
      " Set the property fatwood.torch, or the variable FATWOOD_TORCH, to the folder that"
      + " `python3 -c 'import torch; print(torch.__path__[0])'` prints.";

  private static Path folder;
  private static SymbolLookup cpu;
  private static boolean hasCuda;
  private static volatile boolean isCore;

  private Libraries() {}

  static synchronized SymbolLookup cpu() {
    if (cpu == null) {
      isCore = givenTorch().isEmpty() || !has("lib/libfatwood.so");
      cpu = isCore ? loadCore() : load("libfatwood.so");
    }
    return cpu;
  }

  /** The CUDA library is loaded only for a CUDA device, so a CPU-only torch serves the CPU. */
  static synchronized String prepare(String device) {
    cpu();
    if (device.startsWith("cuda") && !hasCuda) {
      if (isCore) {
        throw new FatwoodException(Status.NOT_BUILT, "The core has no GPU." + howToUseTorch());
      }
      load("libfatwood_cuda.so");
      hasCuda = true;
    }
    return device;
  }

  /** What to add to the native library's message. */
  static String adviceOn(String message) {
    return isCore && message.contains("portable=True") ? howToUseTorch() : "";
  }

  private static String howToUseTorch() {
    try {
      return has("lib/libfatwood.so")
          ? " For libfatwood.so, Fatwood needs an installed torch " + neededTorch() + "." + HOW
          : " The jar with libfatwood.so has gpu in its name.";
    } catch (IOException error) {
      return HOW;
    }
  }

  private static SymbolLookup loadCore() {
    String system = System.getProperty("os.name").split(" ")[0].toLowerCase(Locale.ROOT);
    String platform = system + "-" + System.getProperty("os.arch");
    String name = System.mapLibraryName("fatwood_core");
    try {
      if (!has(platform + "/" + name)) {
        String offered = new String(resource("platforms"), StandardCharsets.UTF_8);
        throw failure("This jar has no library for " + platform + ". It has " + offered + ".");
      }
      byte[] bytes = resource(platform + "/" + name);
      return open(system.equals("windows")
              ? keep(name, bytes)
              : Files.write(
                    temporary(temporary(Files.createTempDirectory("fatwood")).resolve(name)),
                    bytes));
    } catch (IOException error) {
      throw failure("Cannot unpack " + name + ": " + error + ". Set java.io.tmpdir.");
    }
  }

  /** Windows cannot delete a loaded library at exit, so all runs share one copy of it. */
  private static Path keep(String name, byte[] bytes) throws IOException {
    String own = "fatwood-" + Integer.toHexString(Arrays.hashCode(bytes));
    Path home = Files.createDirectories(Path.of(System.getProperty("java.io.tmpdir"), own));
    Path library = home.resolve(name).toAbsolutePath();
    if (!holds(library, bytes)) {
      Path partial = Files.write(Files.createTempFile(home, "partial", ""), bytes);
      try {
        Files.move(partial, library, StandardCopyOption.ATOMIC_MOVE);
      } catch (IOException error) {
        Files.delete(partial);
        if (!holds(library, bytes)) { // Otherwise another process was first.
          throw error;
        }
      }
    }
    return library;
  }

  private static boolean holds(Path file, byte[] bytes) throws IOException {
    return Files.exists(file) && Arrays.equals(Files.readAllBytes(file), bytes);
  }

  /** Beside a link to torch, which is where they look for it. */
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
      return SymbolLookup.libraryLookup(library, Arena.global());
    } catch (IllegalArgumentException withNoReason) {
      throw failureToLoad(library);
    }
  }

  /** This way of loading gives the loader's own reason, but serves only one class loader. */
  @SuppressWarnings("restricted")
  private static FatwoodException failureToLoad(Path library) {
    try {
      System.load(library.toAbsolutePath().toString());
      return failure("Cannot load " + library + ".");
    } catch (UnsatisfiedLinkError error) {
      return failure("Cannot load " + error.getMessage()
          + ". It needs the jar's platform, a java.io.tmpdir that allows programs, and for CUDA"
          + " a torch with CUDA.");
    }
  }

  private static String givenTorch() {
    String given = System.getProperty("fatwood.torch", System.getenv("FATWOOD_TORCH"));
    return given == null ? "" : given.strip();
  }

  private static String neededTorch() throws IOException {
    return minorVersion(
        "\"torch\": \"", new String(resource("manifest.json"), StandardCharsets.UTF_8));
  }

  private static Path findTorch() throws IOException {
    String needed = neededTorch();
    Path torch = Path.of(givenTorch()).toAbsolutePath();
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

  private static boolean has(String name) {
    return Libraries.class.getResource("native/" + name) != null;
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
