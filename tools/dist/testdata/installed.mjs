// Uses the installed npm package, with none of its optional dependencies.
import { accessSync, readFileSync } from 'node:fs';
import { Client, op } from 'decree';
import 'decree/workflow';

const { exports } = JSON.parse(readFileSync('node_modules/decree/package.json', 'utf8'));
for (const file of Object.values(exports).flatMap(Object.values)) accessSync(`node_modules/decree/${file}`);

const client = new Client({ endpoints: [process.argv[2]] });
await client.execute([op.add('typescript', 9007199254740993n)], { name: 'typescript' });
client.close();
