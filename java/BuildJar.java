import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.LocalDateTime;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Stream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import java.util.zip.ZipOutputStream;
import javax.tools.ToolProvider;

/**
 * Makes a reproducible jar: BuildJar OUTPUT POM FOLDER=ARCHIVE.zip... SOURCE...
 *
 * <p>An archive's libraries go into that folder of fatwood/native. It is lib, or else a platform.
 */
final class BuildJar {
  private static final String MANIFEST = "Manifest-Version: 1.0\nAutomatic-Module-Name: fatwood\n";

  public static void main(String[] arguments) throws IOException {
    Map<String, byte[]> entries = new TreeMap<>();
    entries.put("META-INF/MANIFEST.MF", MANIFEST.getBytes());
    entries.put(
        "META-INF/maven/fatwood/fatwood/pom.xml", Files.readAllBytes(Path.of(arguments[1])));
    List<String> sources = new ArrayList<>(), platforms = new ArrayList<>();
    for (String argument : List.of(arguments).subList(2, arguments.length)) {
      if (argument.endsWith(".java")) {
        sources.add(argument);
      } else {
        String[] pair = argument.split("=", 2);
        addArchive(pair[0], pair[1], entries);
        platforms.add(pair[0]);
      }
    }
    platforms.remove("lib");
    entries.put("fatwood/native/platforms", String.join(", ", platforms).getBytes());
    compile(sources, Path.of(arguments[0] + ".d"), entries);
    try (ZipOutputStream jar = new ZipOutputStream(Files.newOutputStream(Path.of(arguments[0])))) {
      for (var each : entries.entrySet()) {
        ZipEntry entry = new ZipEntry(each.getKey());
        entry.setTimeLocal(LocalDateTime.of(2000, 1, 1, 0, 0));
        jar.putNextEntry(entry);
        jar.write(each.getValue());
      }
    }
  }

  private static void addArchive(String folder, String path, Map<String, byte[]> entries)
      throws IOException {
    try (ZipFile archive = new ZipFile(path)) {
      for (ZipEntry entry : archive.stream().toList()) {
        String name = entry.getName().split("/", 2)[1];
        byte[] bytes = archive.getInputStream(entry).readAllBytes();
        if (name.matches("lib/[^/]+\\.so|bin/[^/]+\\.dll")) {
          entries.put("fatwood/native/" + folder + name.substring(3), bytes);
        } else if (name.equals("manifest.json") && folder.equals("lib")) {
          entries.put("fatwood/native/" + name, bytes);
        } else if (name.matches("LICENSE|third_party/.*")) {
          entries.put("META-INF/" + name, bytes);
        }
      }
    }
  }

  private static void compile(List<String> sources, Path folder, Map<String, byte[]> entries)
      throws IOException {
    List<String> command = new ArrayList<>(List.of("--release", "22", "-Xlint:all", "-Werror"));
    command.addAll(List.of("-d", folder.toString()));
    command.addAll(sources);
    if (ToolProvider.getSystemJavaCompiler().run(null, null, null, command.toArray(String[] ::new))
        != 0) {
      System.exit(1);
    }
    try (Stream<Path> paths = Files.walk(folder)) {
      for (Path path : paths.toList().reversed()) {
        if (Files.isRegularFile(path)) {
          entries.put(folder.relativize(path).toString(), Files.readAllBytes(path));
        }
        Files.delete(path);
      }
    }
  }
}
