<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>fatwood</groupId>
  <artifactId>fatwood</artifactId>
  <version>{version}</version>
  <packaging>jar</packaging>
  <name>Fatwood</name>
  <description>Trains and serves exported PyTorch and ONNX models, with no Python.</description>
  <properties>
    <maven.compiler.release>22</maven.compiler.release>
  </properties>
</project>
