<?xml version="1.0" encoding="UTF-8"?>
<!-- A user's project, which knows nothing of the checkout. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>org.springframework.boot</groupId>
    <artifactId>spring-boot-starter-parent</artifactId>
    <version>3.5.16</version>
    <relativePath/>
  </parent>
  <groupId>installed</groupId>
  <artifactId>installed</artifactId>
  <version>0</version>

  <dependencies>
    <dependency>
      <groupId>decree</groupId>
      <artifactId>decree-spring-boot-starter</artifactId>
      <version>${decree.version}</version>
    </dependency>
    <dependency>
      <groupId>org.postgresql</groupId>
      <artifactId>postgresql</artifactId>
    </dependency>
  </dependencies>
</project>
