<?php
// Lists a table's columns, runs a report with a parameter, and measures each text of the table.

[, $source, $user, $password, $sql, $parameter, $emulates] = $argv;
$pdo = new PDO($source, $user, $password, [PDO::ATTR_EMULATE_PREPARES => (bool) $emulates]);
echo implode(",", $pdo->query("SHOW COLUMNS FROM notes")->fetchAll(PDO::FETCH_COLUMN)), "\n";
$report = $pdo->prepare($sql);
$report->execute([$parameter]);
echo implode(",", $report->fetchAll(PDO::FETCH_COLUMN)), "\n";
$texts = $pdo->query("SELECT body FROM notes")->fetchAll(PDO::FETCH_COLUMN);
echo preg_match_all("/./su", implode($texts)), "\n";
