PRAGMA application_id = 1263749425;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE attempts (
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    transcript TEXT NOT NULL,  -- blob: output, tool trace and runtime metadata
    change TEXT NOT NULL,      -- blob: the files that differ from the start
    usage TEXT NOT NULL,       -- JSON
    error TEXT,
    carried_from INTEGER,      -- the generation whose solution this row repeats
    PRIMARY KEY (experiment, task_id, generation)
);
INSERT INTO "attempts" VALUES(1,1,'easy','f23c7f7a9055aa08d28c84d183d18e161f812a4739df9aab83ebfce613fd0675','a727738054b11c493a13c07337ce90424296f39a7e24d1f42d2efdcb58a7a12e','{"input_tokens":92,"output_tokens":23,"cache_creation_input_tokens":0,"cache_read_input_tokens":1526}',NULL,NULL);
INSERT INTO "attempts" VALUES(1,1,'hard','3bf64581de47953cba800b7818b04bfedba96ccc6629332770cf8581e56c323a','7f97e507a18037c6cd8bf1c5e59b2eb51f15ade1d91079cfe18b33295579d536','{"input_tokens":848,"output_tokens":23,"cache_creation_input_tokens":0,"cache_read_input_tokens":770}',NULL,NULL);
INSERT INTO "attempts" VALUES(1,2,'easy','f23c7f7a9055aa08d28c84d183d18e161f812a4739df9aab83ebfce613fd0675','a727738054b11c493a13c07337ce90424296f39a7e24d1f42d2efdcb58a7a12e','{}',NULL,1);
INSERT INTO "attempts" VALUES(1,2,'hard','99223ec11af7d5c2256b6a1e2c876acb3c53203e00869d4a85ca69ad8e5b0884','0d7241c7b0ba95e3cfa34de8e38fb0f5e51ae985e50d10115d3fff364af3467b','{"input_tokens":1136,"output_tokens":24,"cache_creation_input_tokens":0,"cache_read_input_tokens":1056}',NULL,NULL);
INSERT INTO "attempts" VALUES(1,3,'easy','f23c7f7a9055aa08d28c84d183d18e161f812a4739df9aab83ebfce613fd0675','a727738054b11c493a13c07337ce90424296f39a7e24d1f42d2efdcb58a7a12e','{}',NULL,1);
CREATE TABLE blobs (
    digest TEXT PRIMARY KEY,  -- SHA-256 of the content
    data BLOB NOT NULL        -- zlib
);
INSERT INTO "blobs" VALUES('44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a',X'785EABAE0500017500F9');
INSERT INTO "blobs" VALUES('871aaf8c4db41cb184ca96e65cbdf51b9114ea091908df13c7b917284092add1',X'785E4D8D410A03211004BF22734E44C8CD07E41B32B8932051C7E8986459F6EF993D0472EB86AAEE0DD2021E08C70A27E8D4589BA6D6B934D17C4D399B540DD6F1A66EE523E6C6DD1C8255AE90E08282E037101C8F3078F6482AC639848B22F4C21C229782F5B8BAEB89393F8DFD9BFC51920AF194302882BF3867DDBE7F0114EE3683');
INSERT INTO "blobs" VALUES('5f61837539c277b9acb0556518d7553b1aa29fc968fd70ed1f503b2cd9caf3f9',X'785E4D8DC10A03210C447F45722E22F466EFFD0D099AA55235A2B12D2CFBEFCD1E0ABDCDC07B333BE4041E1E38125C6050676D9AFAE0DA45F33D97627233D8E69B86958F988D873905AB5C25C18482E077109CCF30798D482AC63585AB22F4C21222D78AEDBC8A287F6337B36199F4C32457E2256152047F75CEBAE3F80251D13741');
INSERT INTO "blobs" VALUES('72537ed1b222687c7dbb03d10b4c3d1f9c7af189f46e1605ea2d42f1dca8c21c',X'785E4B2F4D2D2E56284A4D4ECD2C28314E324DB4B0344B493148B4E4020080FB08A2');
INSERT INTO "blobs" VALUES('5a34892fd19ee556773a959490ecb36cf4db601446c6709915a1cee0b30fda11',X'785E4B2F4D2D2E56284A4D4ECD2C2831B23431354B324A494D32B6E002007E9A0872');
INSERT INTO "blobs" VALUES('f23c7f7a9055aa08d28c84d183d18e161f812a4739df9aab83ebfce613fd0675',X'785E7D4FDB4EC3300CFD95C8CF652006D39AE7FDC534556EE2AE9192388A5DC134FAEF64C0788337EB1C9FDB110E9CA933951C85A22FAEDFD1E8B7FB09C70D74C72BE8A5105850E638388C11BAEF3B63BAE123CA7C87422E8B82BD82E39430FB46939BD99C1712B9276CC757DCF73BEF9FB0371F46890C6679A3BAD17785F5C79D17FDF2823FB52D34C840B572053B61145ABBDFB6A905E2996EC5A8B9DAFF46AEA7A613E5325442E1DCBEA79083CCE49B5E948A807DEE20B1A7D8482E94313CB48D05358C911E35E40BACA74FF0B97130');
INSERT INTO "blobs" VALUES('a727738054b11c493a13c07337ce90424296f39a7e24d1f42d2efdcb58a7a12e',X'785E0DC53B0E80200C00D0BB301B43CBA7C5AB1887D2C2E8A0249A18EFAE6F798F93FDBCDA318F7BB8650D01982747980235838A889949C96AF5C1C0D7A87FBD2849072E3DE606D9A72668113B980A2B82BAEDFD0089FE1993');
INSERT INTO "blobs" VALUES('3bf64581de47953cba800b7818b04bfedba96ccc6629332770cf8581e56c323a',X'785E7D4FCB4EC33010FC9568CFA140802ACD99BFA8AA68134F5A4B8ED7F26E0455C9BFE302E506B7D5CCCE6B4FAF12515719237CB2891F1E5DBB836BDBED86EAFD85EC9C401D9948E8470E81EAEF3BF27CC507D6D30DF2312D46DD854699678EAED0184F521D17A8DE129ADDF3CB76681C86A7B6FAA80CA838EA1BF2C6DE8DD61F7759ECCB8BFED49650AF3D72964CDDC441B1D6BF6DE712C8475C8BA1B876FF8D5C0F45A726A9CF609558BE271FBD9EE08A5E0D49A96B6A9AC52114521222FBBBB231B1F921E0DE7C3CD37AF80426EE701E');
INSERT INTO "blobs" VALUES('7f97e507a18037c6cd8bf1c5e59b2eb51f15ade1d91079cfe18b33295579d536',X'785E05C13B0E83300C00D0BB6446C8C69FC4BD0A6270126764A0918A547177DEFB273FBFBFB8D679CFF4D989B09425891317DB46478B10D19CC94D8C0DA255D236B8570564D6A619CC501C5B045482D11D311DCF0B79B618EC');
INSERT INTO "blobs" VALUES('2a47071c464a6454e1ab0eaa5c1b39a4d9c5e23d09f78c2371f9e368006f3be5',X'785E7D8DDB0A02310C447F45F22CB2AE1774BF4528D966568BA595365D04F1DFCD0ABEFA9639CC99BC28A4AA9C3C5C101AE8C645684D86B455CB983936562CB0A0E638DB394C1C2BD6846750E7B38086EDE2486EEA944334F1DA50EBAAC0233CB43FEF0FC7B1178CBBD3257DF705A5FCBA06264046F6F77FA6D5126B98E1AACFC59E769BEEFD01117040DA');
INSERT INTO "blobs" VALUES('b13703e98a5dc9d8e9b11cf92864db3b1c5623d9df839742ffdc06243beb58ff',X'785E4D8CC10A02310C44FF25E745D66B7FA6C466846069214D8B22FEBB59F7E26DE60D6FDEA46D38B782AC4289C0E3451B05F2398EBEB84E764840C3E875454C6E131BE1A99E4B1750DA0F45FAF4ECAC35BCDF87C0EC0FDC01B971799C7363D7853C4AB738B85EF6CF1749272F0A');
INSERT INTO "blobs" VALUES('5ba7bde62bb6781273ca6ae9ca41d1d8536dcc9e494fee641c4a69918c832c1d',X'785ED557CB6EDB3010FC158227079003C9B26549E7225FD05B1C184B72F568245225A93C90E6DF4B397663A18EA3347E345762C91D2E6766B9D74FD482B95D9682A6B2AD2A8F6A6C94B686A6D74F54B596AB1A694A8DAAEE509091E14A23093C622CD8D610BC83AA058BC2231AD741DF758B1EC187D22EB91248FC0BEA518B0FB63BA7653F90DB94D8025D0847DD58B390BC82B24EDD111CCBC666D17C32E34134E571404620E63847C82E2E17B2C0AA31CBFB02654AA0BA87C76EAF92592950724C498DA26C6B970EEF5E9656D7F8D92ADB5DE29B920ED83AC99427113211C619B0CB0EE0A60C14C13CBA851C256AB0A592340D3CDA28635765A27930E65A19B3ECB68C753006176AC7BEDBA37499972E9E66A5848A8034F7A8E9B3F78A8181295282BC50246FD1980D9C90CD204E22217C48C82F6211D7BB2FED835DC837630F8EDC586C48D0C3DC4B3E49A6B3884D04B230EE252F408BCF962DD72050930C5130E0B7F4F9C6A31DD3B076157665BD2AAB8A9472AB3424539A742FD6BDA1503594725994ABE0D51DCE44E1308C82791845611C4564144108CCF7C5700A2FA4BBF68AD2906BC4D3327AF26519BD13F9A918BD33F931192D95257D63F6F71AF31554A6E7CCC1479D3999C5184D238C719A90D12C9CC4C1C4E7C369FD168F8FEA30C1B631FFF51E5BDEDCEB0F19F881881314711CF5FBC33F1A5D0FC687FBC3B6EDBED71F0E6DD13DE43BD474DCBEBAA76EC3BA43F75EEF7687D36B2943DF0FE338F199EF5A44C604C7D99C0DD7D2C0167114696DACEECCD2DA09E34B486B27F293496B40DD3E27AD9BEEEBF5FAA35E3BE6EED1E2A0CA0363DABAE93EED7FA68929B2643E9902C3242423962461367F9926A49B4996BC0099BB7F9674C3C14236DA4D10FC657F37A218A8DDEAF011E3606AEBCF1667D0D91E00FFADC2F660DE68EBB3BCBEF90DCC2C1E2F');
INSERT INTO "blobs" VALUES('84a9e9641a3eee785db91d1b7b3e5be5dbfe096e4032bf534d73f9f1b4cca7c3',X'785ED555D14EDB3014FD952BF352AA16252D29216F9306D324DEF6B84E9113DF341E899DD94E01B1FEFBAED39442478B90AA89BDC5B927F6F1B9E7DC3CB21A6B6D1ED25AB0849D9CC00D5AAB9585C2E81A909B4AA201EE1CD68DB3F400AE94161CB7B773355763180EBF2A2B17A51B0E6150A3906D0DB9568514A8723C4DC0608EB2716216E571749167214E60108593202B303A3D9B2B80ABE51A9DC0A2A5E3379F4C2ECFA3593611984DE397B0CF5AE168032B78108AF812451CCF76B6CBB82D13C0BCD4FB7786DFE010812B7B87E6CCDDBBB93AC062AE7635D2AE2485BC20F67D8A5C46B33C16FC3C127101031E4CA7933C9AFD9F8A5CED18C52B71424A7D4185863BA915840928EDC0EA6A89020636D70621188175DCB51670C9AB963B14BEAF3DE89A5796FA8CF7D2A5B91608E1E95C7D73D8D8048EDFDA4F9D03123864AE6B4491F1FCF68053D98859CA4D5EF2AC429638D3E28835466A936E62C492EF8F6CF1240D4BC21153A4D212D34E16960467C188D574E52AD5AD6B5A47E1DCCF8B8E2C7A6284DBEB5EB6FA414CD0A4DEAC69D62AE1093E3267C8FC05F58908A7729D66DB71947E28DCF040CCA6533E9D167490C37B4FE68D541390370DCD0E9BDE95A8E8037A23342DC903A92F3D3C2B6CE70501D73384E0D84F858EC9AF563B227BE07244CD5FABA35C722368871D891B6DDDBABE08C71E3C36E19813C88D43426B2317D2535D182E28D24F92AE46DBF30F36E158040AA978D54F24F6FCF4639BDEF7F348A2598A258464316FB2AEA1863A49B15596FC2555E7282A19FC8939C53C2D1F1A3F3A2DF68546BA825755BFCA4BCC6FFB6745964BFDFEFD7A638CB46FA87FFD5A4B7FAC8889D1D6BED7F09138CF2EE25888D95F86DF37B43FBEE1B74A6C6D1FFC7BDBBF46E345FA3EACF9DF64FE0122B0AFC934F05EA7EF339221CDC5ED8F67F50728486137');
INSERT INTO "blobs" VALUES('10d4a7b466e41bf3bcf86a78760fdcea6c74f9d24f2c77901ef7fd351660d64d',X'785ECBCC4BCB2FCA4D4D51284A4D4ECD2C28B1484A4A314A353149354C35E70200A4C109FC');
INSERT INTO "blobs" VALUES('99223ec11af7d5c2256b6a1e2c876acb3c53203e00869d4a85ca69ad8e5b0884',X'785E7D4FCB4EC33010FC156BCFA1A855232067FEA2AAA2753C21966CAF656F55AA927FC705CAB1B7D5CCCEEB40EF92D09982093E2BBFB9DEF6E8ADDD4E1BEA0E57D24B060DA422619C3804EA7EEFC4F1865BAECB1DF2299F94862B4D122327D7684C8B189F662911EE1EF26AADDB61BFC7162FE6CB286038D533CA463F95D6BF0039E98F1D3D92B7685F47942285869943C5DAFD778EA8953F70AB87663C3C9ABA1E9BAEAAE4B180ABA4F63DFBE4EB02D7F455912B0DBB8EA23884464A4662FFD49666566F039ED5A70BADC76F123A73D2');
INSERT INTO "blobs" VALUES('0d7241c7b0ba95e3cfa34de8e38fb0f5e51ae985e50d10115d3fff364af3467b',X'785E05C1310E80200C00C0BF743686426D8B5F310E40E9E8A0249A18FFEEDD0BE5B8EE7ECEE319B06E29A1EA04188C8A5462EE84D5536DAE5C4485835BEB859B90678BE4B189E480DDC52D2DC81C8CC960FF7EA3CD19B8');
INSERT INTO "blobs" VALUES('60a29fe0ea9fadd1c59455986beb1588db08020dba58e92270282016d7d40f4c',X'785E858DC10AC23010447F45721669A5A0F45B84B0CD4E713126B2D91641FC77B782676F338F79CC2B48694625210A87315C4939EC83235B9A77AC9417326C50D16A5E3D8E33E5867DC0532CA6CA0863BF395C178B46925D943257BD83778A0479D8799AF88861408FD3A57C2F18AABFB98319E089D2ED8FECCB42262B624B55FDBA3B74EF0FEA6843EE');
INSERT INTO "blobs" VALUES('75d0047b8f77aba826cbb7fd48f4904d268f01ca47048fe46272eddd2e0a8ea9',X'785ECD93DD6EDB300C855F85D0550A3841ECFC78F5F5D097680A8392E858AB2C79129D64E8FAEE93D2743F2890ABA2DD2D71481D1E7EBA7F128CF1B1355A346EB2B61081461F388AE6FE49F889951F4834C27986E8ED8134CCA2F28160594064E429021DD04EC8A40B087411DDA18D54009D0CB7CA6B82F2461482E9C469589CE43752DC00F794248AC2C871E79445333469862233B242AA56CB92B6A5AC6126D7B2EE642D6F163BD7931D637BECC93580F6883F72AF779DD1E41435309036D3909EA3C34BE9BCCBF7C973DEC4B8CE8724797DE78B94BAA2F59A4AAAB3C5D734448F41A7C29E1C0564E39D68AA428C3EF2392DB1AFE62AF818DBDC320FE51C9394E765EAF1C1EC4DD28B7D404D013A222D513D8AE7E28F91AFDEA5842EDBE2ADDEC80D6DA42CD5E2DD6D74C6A10574F148E11F0F1263DF00A9DEC3B55CE02730D165C0824FBC731F1A63641AA114CF0F85C8CCD190824EE9DE196B93EFBF7C41BA2DE4C3E50CB51FD0B8B6376771EACEE9BFB9EF07F08E314EC39811FA4D372EB7AA5BE9BAAEB72B986DD6DD6659DDAA4CB74B7FA4553DBA7D42D92546766E0C8968F5D29FBF4CC421553F07F94F87FD8A81FF1CF32BCEDF0BF0875FF05CF884');
INSERT INTO "blobs" VALUES('dd189b5b4e9611714f2b20987f4b35628b530b6e9336f8c7af4519d53d8d422a',X'785ED557DB6EDB3810FD15427971023B9064EB62BD1568BB58A06FFB582F045E46963636A925E934419A7FDFA12DC757C9756B77DB374B1C93678667CE19BD7873982BFD9CCF8597793737E41318A3A4218556730254CF2AD0845A0BF3DA1AFC416C591962A97998C8891C90BBBB3FA5A9A6A5BDBB23BD39886A31275CC9A2122039DC66440387AAB6344943602C1E15E311E98DC5D88F799CDEDE4F24211F1E57D119A964A134EEB2FE57CA98086134820092DDC8F74A42FF6DF3B1885804116301DFDB915153660478A93A37275F890520549A2FA0EFED939DC86E2CE7E42EE288A751C2590021E94541E8B302A2FDDCA70B2CFD3AA3703C8A62160A60C3B423F182FA8148C720D2346E4FBC75E7235977A098C87D7E285B223B1C19CC796C1847314F051D45222D488FFAC361C8A3F837ACC8190D201248E351E227494A7A69EAD3383E4CF9776A0064C3873D81702CB8C1F77F80044D6DA524093322952546CD1EB1AF7B862B0DC4EF1363A95D18028F74B6A016846BE626E8239D196C6E78AA6CCE950012DC4EE45F166A93916BF5F3BB65E767A44B573E020846F9C3299D3AA84170B51A5CA8B58F66BF272E9BEC5B0FF5FA9E41CFE0256533F032AB17D0F76A5D299DAF2DC4CB3EBF78D3377A7859D0F72432E511F22535BCCCBFF7FBDE1CAF7D96AB85AD17168D69E7567670E19145732D18D78EECB5BF7B6C78F6B174DB64768FEDEA5AEFF56FAC01E8DCC964CE1652B8D2BC7856A3D914D82558AABC5A79A85956A77256FC29E69CF941C2D808CFB2F0E4CA70C24B3190D6353AB6C9BF9420F10FF846287CC40ECCDDD2F3D6C2C6A53170E5DC180E8D172F91FCBB5016C17A9DF9213A97D9127549B5C04DB6EF170B5D2B6357EBD370E082073A18500CB28300A395AEA695433BD554A09FBCDDA7BBB33584F6BE74E5B91080A29274D60C01DEF6E9D7519D0B2237A88E2440AE39D42B02515FC4C3211D0E8B0302B50D245723509762745E1EAAC3167B828BB0675F3F2E05E05BD87311BD3EC59B338AB6E10DAAD45211DCF88DAE2B0D0A54259792844B1AFE018E2E9D97CFB59BFA0C340B75650B3A9B354FBC04FED0FC96A859B9DBBF795E2B4BDE5CA87B7D5C10A687F78CBCF6B856C69C2BA39118B1244D85880FBAA06D08FDF5BB6053898D92FADFA5A43FD40BC760EC08FA2FDB1127911FD1537F388E8302BF539243436E99EDAFC6A44B1AF2C95AFC1C5B3E09E35BC8D45597333FF14F89ECFE5C7312FFFF2EB5C1A04D375070DBE0E3C4767CC92932031CEC3663FBEB7F1A261E28');
CREATE TABLE calls (
    id INTEGER PRIMARY KEY,
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    phase TEXT NOT NULL,
    agent_id TEXT NOT NULL,
    model TEXT NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_creation_input_tokens INTEGER NOT NULL,
    cache_read_input_tokens INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    cost_usd REAL  -- null: unknown price
);
INSERT INTO "calls" VALUES(1,1,1,'attempt','agent-1','openai-compatible/tiny',770,16,0,0,0,0.000802);
INSERT INTO "calls" VALUES(2,1,1,'attempt','agent-0','openai-compatible/tiny',14,16,0,756,0,0.000802);
INSERT INTO "calls" VALUES(3,1,1,'attempt','agent-0','openai-compatible/tiny',78,7,0,770,0,0.000862);
INSERT INTO "calls" VALUES(4,1,1,'attempt','agent-1','openai-compatible/tiny',78,7,0,770,0,0.000862);
INSERT INTO "calls" VALUES(5,1,1,'task_forum','agent-0','openai-compatible/tiny',548,41,0,0,0,0.00063);
INSERT INTO "calls" VALUES(6,1,1,'task_forum','agent-1','openai-compatible/tiny',98,42,0,463,0,0.000645);
INSERT INTO "calls" VALUES(7,1,1,'cross_task_forum','agent-0','openai-compatible/tiny',173,41,0,308,0,0.000563);
INSERT INTO "calls" VALUES(8,1,1,'cross_task_forum','agent-1','openai-compatible/tiny',495,42,0,0,0,0.000579);
INSERT INTO "calls" VALUES(9,1,1,'cross_task_forum','agent-1','openai-compatible/tiny',575,50,0,0,0,0.000675);
INSERT INTO "calls" VALUES(10,1,1,'cross_task_forum','agent-0','openai-compatible/tiny',173,50,0,388,0,0.000661);
INSERT INTO "calls" VALUES(11,1,1,'distill','distiller','openai-compatible/tiny',969,9,0,0,0,0.000987);
INSERT INTO "calls" VALUES(12,1,1,'distill','distiller','openai-compatible/tiny',744,9,0,0,0,0.000762);
INSERT INTO "calls" VALUES(13,1,1,'distill','distiller','openai-compatible/tiny',50,31,0,969,0,0.001081);
INSERT INTO "calls" VALUES(14,1,1,'distill','distiller','openai-compatible/tiny',50,30,0,744,0,0.000854);
INSERT INTO "calls" VALUES(15,1,2,'attempt','agent-1','openai-compatible/tiny',1056,17,0,0,0,0.00109);
INSERT INTO "calls" VALUES(16,1,2,'attempt','agent-1','openai-compatible/tiny',80,7,0,1056,0,0.00115);
INSERT INTO "calls" VALUES(17,1,2,'task_forum','agent-1','openai-compatible/tiny',143,42,0,463,0,0.00069);
INSERT INTO "calls" VALUES(18,1,2,'cross_task_forum','agent-1','openai-compatible/tiny',139,41,0,308,0,0.000529);
INSERT INTO "calls" VALUES(19,1,2,'distill','distiller','openai-compatible/tiny',162,30,0,606,0,0.000828);
INSERT INTO "calls" VALUES(20,1,2,'distill','distiller','openai-compatible/tiny',166,30,0,608,0,0.000834);
INSERT INTO "calls" VALUES(21,1,3,'attempt','agent-1','openai-compatible/tiny',417,17,0,830,0,0.001281);
CREATE TABLE dropped (
    experiment INTEGER NOT NULL REFERENCES experiments,
    key TEXT NOT NULL,
    generation INTEGER NOT NULL,
    phase TEXT NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (experiment, key)
);
CREATE TABLE experiments (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    settings TEXT NOT NULL,  -- JSON
    state TEXT NOT NULL,     -- running, stopped or finished
    updated_at REAL NOT NULL
);
INSERT INTO "experiments" VALUES(1,'ksi','{"args":{"arc_max_trials":2,"polyglot_test_feedback_tries":2,"polyglot_test_feedback_max_lines":50,"polyglot_timeout_sec":180.0,"polyglot_docker_image":null,"polyglot_cache_dir":null,"swebench_pro_repo_root":null,"swebench_pro_raw_sample_path":null,"swebench_timeout_sec":3600.0,"swebench_pro_dockerhub_username":"jefzda","swebench_pro_docker_platform":null,"swebench_pro_block_network":false,"swebench_docker_network_mode":null,"swebench_pro_seed_tests":false,"strict_swebench_dataset_integrity":false,"terminal_bench_pass_env":"","container_command":null,"session_scope":null,"wipe_workspace_per_task":null,"runtime_db_path":null,"native_memory_max_chars":null,"native_memory_max_files":null,"native_memory_max_chars_per_file":null,"forum_early_exit_poll_sec":null,"forum_early_exit_quorum_pct":null,"forum_early_exit_quorum_grace_sec":null,"swebench_harness_grace_sec":null,"swebench_repos_dir":null,"cross_task_shared_container":null,"forum_early_exit":null,"phase1_reflection_enabled":null,"cross_task_distill_per_target_selection":null,"no_runtime_db":null,"disable_memory_mcp":null,"swebench_pro_use_local_docker":null,"generations":3,"task_source":"custom","tasks_path":"tasks.jsonl","evals_path":null,"task_ids":[],"task_ids_file":null,"task_map_path":null,"max_tasks":null,"holdout_task_ids":[],"holdout_task_ids_file":null,"holdout_fraction":0.0,"holdout_seed":0,"evaluator":"command","solved_threshold":1.0,"drop_solved":false,"model":"openai-compatible/tiny","base_url":"http://127.0.0.1:42357/78e3b7d0/v1","provider_profile":null,"context_tokens":null,"max_output_tokens":8192,"agent_temperature":0.7,"llm_temperature":0.0,"seed":0,"runtime":"sandbox","sandbox":"local","container_image":null,"allow_network":false,"container_memory_mb":4096,"container_cpus":2.0,"container_pids":1024,"max_steps":100,"runtime_timeout_sec":1800.0,"max_concurrent_tasks":25,"executor":"threads","ray_address":null,"max_task_retries":3,"improvement_strategy":"knowledge","per_task_forum_rounds":1,"cross_task_forum_rounds":2,"max_concurrent_forum_tasks":0,"forum_timeout_sec":900.0,"cross_task_forum_timeout_sec":900.0,"distill_enabled":true,"distill_per_task_model":null,"distill_cross_task_model":null,"cross_task_distill_target_conditioning":true,"abort_on_distill_stall":0,"memory_tokens":null,"seed_bundle_path":null,"seed_per_task_bundles_path":null,"no_memory":false,"memory_seed_raw_attempts":false,"require_vector":false,"learn_from_hidden_output":false,"max_cost_usd":null,"max_tokens":15329,"max_attempt_cost_usd":null,"price":"1,2","dry_run":false,"plugin":[],"experiment_name":"ksi","resume":true,"knowledge_db_path":"runtime_state/knowledge/ksi/ksi_knowledge.sqlite","output_json":"results.json"},"model":"openai-compatible/tiny","reasoning_effort":"","evaluator":"command","code_commit":"9937e762809567fc9f1bbcf5746dfac3912374a1","task_map":null,"context_tokens":200000,"visible_keys":[],"seed_lessons":null,"changes":[]}','stopped',1.79819378910135793678e+09);
CREATE TABLE grades (
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    score REAL,            -- null: unscored
    error TEXT,
    result TEXT NOT NULL,  -- blob: the evaluator's result, hidden output included
    visible TEXT,          -- JSON: all that a model may read of this attempt; null: nothing
    PRIMARY KEY (experiment, task_id, generation)
);
INSERT INTO "grades" VALUES(1,1,'easy',1.0,NULL,'b13703e98a5dc9d8e9b11cf92864db3b1c5623d9df839742ffdc06243beb58ff','{"generation":1,"task_id":"easy","score":1.0,"solved":true,"facts":{"status":"evaluated","resolved":true,"exit_code":0},"feedback":"","answer":"Done, receipt4c96ebd38fab.","steps":[{"action":"bash: echo guess receipt3b5a896dd0a9 | tee answer.txt","printed":"guess receipt3b5a896dd0a9"}],"summary":""}');
INSERT INTO "grades" VALUES(1,2,'easy',1.0,NULL,'b13703e98a5dc9d8e9b11cf92864db3b1c5623d9df839742ffdc06243beb58ff',NULL);
INSERT INTO "grades" VALUES(1,1,'hard',0.0,NULL,'2a47071c464a6454e1ab0eaa5c1b39a4d9c5e23d09f78c2371f9e368006f3be5','{"generation":1,"task_id":"hard","score":0.0,"solved":false,"facts":{"status":"evaluated","resolved":false,"exit_code":1},"feedback":"guess receipt29456b2deb38","answer":"Done, receiptfa01d89ed886.","steps":[{"action":"bash: echo guess receipt29456b2deb38 | tee answer.txt","printed":"guess receipt29456b2deb38"}],"summary":""}');
INSERT INTO "grades" VALUES(1,2,'hard',0.0,NULL,'60a29fe0ea9fadd1c59455986beb1588db08020dba58e92270282016d7d40f4c','{"generation":2,"task_id":"hard","score":0.0,"solved":false,"facts":{"status":"evaluated","resolved":false,"exit_code":1},"feedback":"informed receipt8bbd2e44e1e7","answer":"Done, receipta9d5b5e5bb1c.","steps":[{"action":"bash: echo informed receipt8bbd2e44e1e7 | tee answer.txt","printed":"informed receipt8bbd2e44e1e7"}],"summary":""}');
INSERT INTO "grades" VALUES(1,3,'easy',1.0,NULL,'b13703e98a5dc9d8e9b11cf92864db3b1c5623d9df839742ffdc06243beb58ff',NULL);
CREATE TABLE journal (
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    step INTEGER NOT NULL,
    entry TEXT NOT NULL,  -- JSON; deleted when the attempt is stored
    PRIMARY KEY (experiment, task_id, generation, step)
);
INSERT INTO "journal" VALUES(1,3,'hard',0,'{"errors":[],"plain_text":false,"reply":{"text":"","tool_calls":[{"id":"call_3a88749ab0414666","name":"bash","arguments":"{\"command\": \"echo informed receiptc100befa7606 | tee answer.txt\"}"}],"stop":"end","usage":{"input_tokens":417,"output_tokens":17,"cache_creation_input_tokens":0,"cache_read_input_tokens":830},"opaque":null}}');
CREATE TABLE lesson_versions (
    sequence INTEGER PRIMARY KEY,
    experiment INTEGER NOT NULL REFERENCES experiments,
    lesson_id TEXT NOT NULL,
    generation INTEGER NOT NULL,  -- 0: imported
    change_key TEXT NOT NULL,     -- versions that were committed together share it
    body TEXT NOT NULL            -- JSON; the highest sequence of a lesson is its present state
);
INSERT INTO "lesson_versions" VALUES(1,1,'L5d4b788dd6',1,'distill/1/ed5465b9','{"id":"L5d4b788dd6","text":"receipt956c8da45d8f (a0332c56).","kind":"transferable_insights","task_id":null,"applies_when":"","does_not_apply_when":"","confidence":"medium","evidence":[{"quote":"Done, receipt4c96ebd38fab.","task_id":"easy","generation":1,"post_id":"g1-cross_task-r1-agent-0","origin":"final answer"},{"quote":"bash: echo guess receipt3b5a896dd0a9 | tee answer.txt\nguess receipt3b5a896dd0a9","task_id":"easy","generation":1,"post_id":"g1-cross_task-r1-agent-0","origin":"step 1"},{"quote":"guess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-cross_task-r1-agent-0","origin":"grader feedback"},{"quote":"Done, receiptfa01d89ed886.","task_id":"hard","generation":1,"post_id":"g1-cross_task-r1-agent-1","origin":"final answer"},{"quote":"bash: echo guess receipt29456b2deb38 | tee answer.txt\nguess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-cross_task-r1-agent-1","origin":"step 1"}],"pinned":false,"active":true,"generation":1,"operation":"add","reason":""}');
INSERT INTO "lesson_versions" VALUES(2,1,'La0d633a33f',1,'distill/1/ed5465b9','{"id":"La0d633a33f","text":"receiptd65c857cb1e2 (5120bfe5).","kind":"transferable_insights","task_id":"hard","applies_when":"","does_not_apply_when":"","confidence":"medium","evidence":[{"quote":"guess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-task-r1-agent-1","origin":"grader feedback"},{"quote":"Done, receiptfa01d89ed886.","task_id":"hard","generation":1,"post_id":"g1-task-r1-agent-1","origin":"final answer"},{"quote":"bash: echo guess receipt29456b2deb38 | tee answer.txt\nguess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-task-r1-agent-1","origin":"step 1"}],"pinned":false,"active":true,"generation":1,"operation":"add","reason":""}');
INSERT INTO "lesson_versions" VALUES(3,1,'L03961f2c57',2,'distill/2/ed5465b9','{"id":"L03961f2c57","text":"receiptad7e86470778 (880a6656).","kind":"transferable_insights","task_id":null,"applies_when":"","does_not_apply_when":"","confidence":"medium","evidence":[{"quote":"informed receipt8bbd2e44e1e7","task_id":"hard","generation":2,"post_id":"g2-cross_task-r1-agent-1","origin":"grader feedback"},{"quote":"Done, receipta9d5b5e5bb1c.","task_id":"hard","generation":2,"post_id":"g2-cross_task-r1-agent-1","origin":"final answer"},{"quote":"bash: echo informed receipt8bbd2e44e1e7 | tee answer.txt\ninformed receipt8bbd2e44e1e7","task_id":"hard","generation":2,"post_id":"g2-cross_task-r1-agent-1","origin":"step 1"}],"pinned":false,"active":true,"generation":2,"operation":"add","reason":""}');
INSERT INTO "lesson_versions" VALUES(4,1,'L6ccb017bb4',2,'distill/2/ed5465b9','{"id":"L6ccb017bb4","text":"receipta782ebb64f94 (9d906c68).","kind":"transferable_insights","task_id":"hard","applies_when":"","does_not_apply_when":"","confidence":"medium","evidence":[{"quote":"informed receipt8bbd2e44e1e7","task_id":"hard","generation":2,"post_id":"g2-task-r1-agent-1","origin":"grader feedback"},{"quote":"Done, receipta9d5b5e5bb1c.","task_id":"hard","generation":2,"post_id":"g2-task-r1-agent-1","origin":"final answer"},{"quote":"bash: echo informed receipt8bbd2e44e1e7 | tee answer.txt\ninformed receipt8bbd2e44e1e7","task_id":"hard","generation":2,"post_id":"g2-task-r1-agent-1","origin":"step 1"}],"pinned":false,"active":true,"generation":2,"operation":"add","reason":""}');
CREATE TABLE old_grades (  -- the verdicts that `ksi regrade` replaced, oldest first
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    score REAL,
    error TEXT,
    result TEXT NOT NULL,  -- blob
    replaced_at REAL NOT NULL
);
INSERT INTO "old_grades" VALUES(1,1,'easy',1.0,NULL,'b13703e98a5dc9d8e9b11cf92864db3b1c5623d9df839742ffdc06243beb58ff',1.79819378835189890865e+09);
INSERT INTO "old_grades" VALUES(1,1,'hard',0.0,NULL,'2a47071c464a6454e1ab0eaa5c1b39a4d9c5e23d09f78c2371f9e368006f3be5',1.79819378835254263873e+09);
INSERT INTO "old_grades" VALUES(1,2,'hard',0.0,NULL,'60a29fe0ea9fadd1c59455986beb1588db08020dba58e92270282016d7d40f4c',1.79819378838189458842e+09);
CREATE TABLE posts (
    experiment INTEGER NOT NULL REFERENCES experiments,
    id TEXT NOT NULL,
    generation INTEGER NOT NULL,
    task_id TEXT,
    body TEXT NOT NULL,  -- JSON
    PRIMARY KEY (experiment, id)
);
INSERT INTO "posts" VALUES(1,'g1-task-r1-agent-0',1,'easy','{"id":"g1-task-r1-agent-0","generation":1,"forum":"task","round":1,"task_id":"easy","content":{"assumption":"receipt5dc9792891cd (cca3cb38).","next_change":"none","prediction":"the same","confidence":"medium"},"evidence":[{"quote":"Done, receipt4c96ebd38fab.","task_id":"easy","generation":1,"post_id":"g1-task-r1-agent-0","origin":"final answer"},{"quote":"bash: echo guess receipt3b5a896dd0a9 | tee answer.txt\nguess receipt3b5a896dd0a9","task_id":"easy","generation":1,"post_id":"g1-task-r1-agent-0","origin":"step 1"}],"reply_to":null}');
INSERT INTO "posts" VALUES(1,'g1-task-r1-agent-1',1,'hard','{"id":"g1-task-r1-agent-1","generation":1,"forum":"task","round":1,"task_id":"hard","content":{"assumption":"receipt4eb9724abe93 (b993f7af).","next_change":"none","prediction":"the same","confidence":"medium"},"evidence":[{"quote":"guess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-task-r1-agent-1","origin":"grader feedback"},{"quote":"Done, receiptfa01d89ed886.","task_id":"hard","generation":1,"post_id":"g1-task-r1-agent-1","origin":"final answer"},{"quote":"bash: echo guess receipt29456b2deb38 | tee answer.txt\nguess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-task-r1-agent-1","origin":"step 1"}],"reply_to":null}');
INSERT INTO "posts" VALUES(1,'g1-cross_task-r1-agent-0',1,'easy','{"id":"g1-cross_task-r1-agent-0","generation":1,"forum":"cross_task","round":1,"task_id":"easy","content":{"subject":"the excerpts","claim":"receiptf6725c164c81 (ad7e7eaf).","helps_when":"always","confidence":"medium"},"evidence":[{"quote":"Done, receipt4c96ebd38fab.","task_id":"easy","generation":1,"post_id":"g1-cross_task-r1-agent-0","origin":"final answer"},{"quote":"bash: echo guess receipt3b5a896dd0a9 | tee answer.txt\nguess receipt3b5a896dd0a9","task_id":"easy","generation":1,"post_id":"g1-cross_task-r1-agent-0","origin":"step 1"},{"quote":"guess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-cross_task-r1-agent-0","origin":"grader feedback"}],"reply_to":null}');
INSERT INTO "posts" VALUES(1,'g1-cross_task-r1-agent-1',1,'hard','{"id":"g1-cross_task-r1-agent-1","generation":1,"forum":"cross_task","round":1,"task_id":"hard","content":{"subject":"the excerpts","claim":"receipt958e646e8e49 (5328120c).","helps_when":"always","confidence":"medium"},"evidence":[{"quote":"guess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-cross_task-r1-agent-1","origin":"grader feedback"},{"quote":"Done, receiptfa01d89ed886.","task_id":"hard","generation":1,"post_id":"g1-cross_task-r1-agent-1","origin":"final answer"},{"quote":"bash: echo guess receipt29456b2deb38 | tee answer.txt\nguess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-cross_task-r1-agent-1","origin":"step 1"},{"quote":"Done, receipt4c96ebd38fab.","task_id":"easy","generation":1,"post_id":"g1-cross_task-r1-agent-1","origin":"final answer"}],"reply_to":null}');
INSERT INTO "posts" VALUES(1,'g1-cross_task-r2-agent-1',1,'hard','{"id":"g1-cross_task-r2-agent-1","generation":1,"forum":"cross_task","round":2,"task_id":"hard","content":{"subject":"the excerpts","claim":"receiptfe0038890b06 (fbdce57b).","helps_when":"always","confidence":"medium","stance":"agree"},"evidence":[{"quote":"guess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-cross_task-r2-agent-1","origin":"grader feedback"},{"quote":"Done, receiptfa01d89ed886.","task_id":"hard","generation":1,"post_id":"g1-cross_task-r2-agent-1","origin":"final answer"},{"quote":"bash: echo guess receipt29456b2deb38 | tee answer.txt\nguess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-cross_task-r2-agent-1","origin":"step 1"},{"quote":"Done, receipt4c96ebd38fab.","task_id":"easy","generation":1,"post_id":"g1-cross_task-r2-agent-1","origin":"final answer"}],"reply_to":"g1-cross_task-r1-agent-0"}');
INSERT INTO "posts" VALUES(1,'g1-cross_task-r2-agent-0',1,'easy','{"id":"g1-cross_task-r2-agent-0","generation":1,"forum":"cross_task","round":2,"task_id":"easy","content":{"subject":"the excerpts","claim":"receipt336173663866 (6a3ab00d).","helps_when":"always","confidence":"medium","stance":"agree"},"evidence":[{"quote":"Done, receipt4c96ebd38fab.","task_id":"easy","generation":1,"post_id":"g1-cross_task-r2-agent-0","origin":"final answer"},{"quote":"bash: echo guess receipt3b5a896dd0a9 | tee answer.txt\nguess receipt3b5a896dd0a9","task_id":"easy","generation":1,"post_id":"g1-cross_task-r2-agent-0","origin":"step 1"},{"quote":"guess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-cross_task-r2-agent-0","origin":"grader feedback"}],"reply_to":"g1-cross_task-r1-agent-1"}');
INSERT INTO "posts" VALUES(1,'g2-task-r1-agent-1',2,'hard','{"id":"g2-task-r1-agent-1","generation":2,"forum":"task","round":1,"task_id":"hard","content":{"assumption":"receipta06cf3d77763 (54f5029c).","next_change":"none","prediction":"the same","confidence":"medium"},"evidence":[{"quote":"informed receipt8bbd2e44e1e7","task_id":"hard","generation":2,"post_id":"g2-task-r1-agent-1","origin":"grader feedback"},{"quote":"Done, receipta9d5b5e5bb1c.","task_id":"hard","generation":2,"post_id":"g2-task-r1-agent-1","origin":"final answer"},{"quote":"bash: echo informed receipt8bbd2e44e1e7 | tee answer.txt\ninformed receipt8bbd2e44e1e7","task_id":"hard","generation":2,"post_id":"g2-task-r1-agent-1","origin":"step 1"}],"reply_to":null}');
INSERT INTO "posts" VALUES(1,'g2-cross_task-r1-agent-1',2,'hard','{"id":"g2-cross_task-r1-agent-1","generation":2,"forum":"cross_task","round":1,"task_id":"hard","content":{"subject":"the excerpts","claim":"receiptcae2301e61b7 (b4b7fb7b).","helps_when":"always","confidence":"medium"},"evidence":[{"quote":"informed receipt8bbd2e44e1e7","task_id":"hard","generation":2,"post_id":"g2-cross_task-r1-agent-1","origin":"grader feedback"},{"quote":"Done, receipta9d5b5e5bb1c.","task_id":"hard","generation":2,"post_id":"g2-cross_task-r1-agent-1","origin":"final answer"},{"quote":"bash: echo informed receipt8bbd2e44e1e7 | tee answer.txt\ninformed receipt8bbd2e44e1e7","task_id":"hard","generation":2,"post_id":"g2-cross_task-r1-agent-1","origin":"step 1"}],"reply_to":null}');
CREATE TABLE replies (  -- to knowledge calls; deleted when their generation ends
    experiment INTEGER NOT NULL REFERENCES experiments,
    request TEXT NOT NULL,  -- a hash of the model's name and the request
    body TEXT NOT NULL      -- JSON
);
CREATE TABLE shown (
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    lesson_id TEXT NOT NULL,
    PRIMARY KEY (experiment, task_id, generation, lesson_id)
);
INSERT INTO "shown" VALUES(1,2,'hard','La0d633a33f');
INSERT INTO "shown" VALUES(1,2,'hard','L5d4b788dd6');
INSERT INTO "shown" VALUES(1,3,'hard','L6ccb017bb4');
INSERT INTO "shown" VALUES(1,3,'hard','La0d633a33f');
INSERT INTO "shown" VALUES(1,3,'hard','L5d4b788dd6');
INSERT INTO "shown" VALUES(1,3,'hard','L03961f2c57');
CREATE TABLE steps (
    experiment INTEGER NOT NULL REFERENCES experiments,
    key TEXT NOT NULL,
    value TEXT NOT NULL,  -- JSON
    PRIMARY KEY (experiment, key)
);
INSERT INTO "steps" VALUES(1,'seed/1/agent-0','"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"');
INSERT INTO "steps" VALUES(1,'seed/1/agent-1','"44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"');
INSERT INTO "steps" VALUES(1,'distill/1/ed5465b9','"5ba7bde62bb6781273ca6ae9ca41d1d8536dcc9e494fee641c4a69918c832c1d"');
INSERT INTO "steps" VALUES(1,'distill/1/ed5465b9/0','[{"op":"add","text":"receipt956c8da45d8f (a0332c56).","targets":[],"kind":"transferable_insights","applies_when":"","does_not_apply_when":"","confidence":"medium","evidence":[{"quote":"Done, receipt4c96ebd38fab.","task_id":"easy","generation":1,"post_id":"g1-cross_task-r1-agent-0","origin":"final answer"},{"quote":"bash: echo guess receipt3b5a896dd0a9 | tee answer.txt\nguess receipt3b5a896dd0a9","task_id":"easy","generation":1,"post_id":"g1-cross_task-r1-agent-0","origin":"step 1"},{"quote":"guess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-cross_task-r1-agent-0","origin":"grader feedback"},{"quote":"Done, receiptfa01d89ed886.","task_id":"hard","generation":1,"post_id":"g1-cross_task-r1-agent-1","origin":"final answer"},{"quote":"bash: echo guess receipt29456b2deb38 | tee answer.txt\nguess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-cross_task-r1-agent-1","origin":"step 1"}]}]');
INSERT INTO "steps" VALUES(1,'distill/1/ed5465b9/1','[{"op":"add","text":"receiptd65c857cb1e2 (5120bfe5).","targets":[],"kind":"transferable_insights","applies_when":"","does_not_apply_when":"","confidence":"medium","evidence":[{"quote":"guess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-task-r1-agent-1","origin":"grader feedback"},{"quote":"Done, receiptfa01d89ed886.","task_id":"hard","generation":1,"post_id":"g1-task-r1-agent-1","origin":"final answer"},{"quote":"bash: echo guess receipt29456b2deb38 | tee answer.txt\nguess receipt29456b2deb38","task_id":"hard","generation":1,"post_id":"g1-task-r1-agent-1","origin":"step 1"}]}]');
INSERT INTO "steps" VALUES(1,'seeded/1','true');
INSERT INTO "steps" VALUES(1,'generation/1','{"action":"seed","next":["easy","hard"],"reason":""}');
INSERT INTO "steps" VALUES(1,'seed/2/agent-1','"84a9e9641a3eee785db91d1b7b3e5be5dbfe096e4032bf534d73f9f1b4cca7c3"');
INSERT INTO "steps" VALUES(1,'distill/2/ed5465b9','"75d0047b8f77aba826cbb7fd48f4904d268f01ca47048fe46272eddd2e0a8ea9"');
INSERT INTO "steps" VALUES(1,'distill/2/ed5465b9/0','[{"op":"add","text":"receiptad7e86470778 (880a6656).","targets":[],"kind":"transferable_insights","applies_when":"","does_not_apply_when":"","confidence":"medium","evidence":[{"quote":"informed receipt8bbd2e44e1e7","task_id":"hard","generation":2,"post_id":"g2-cross_task-r1-agent-1","origin":"grader feedback"},{"quote":"Done, receipta9d5b5e5bb1c.","task_id":"hard","generation":2,"post_id":"g2-cross_task-r1-agent-1","origin":"final answer"},{"quote":"bash: echo informed receipt8bbd2e44e1e7 | tee answer.txt\ninformed receipt8bbd2e44e1e7","task_id":"hard","generation":2,"post_id":"g2-cross_task-r1-agent-1","origin":"step 1"}]}]');
INSERT INTO "steps" VALUES(1,'distill/2/ed5465b9/1','[{"op":"add","text":"receipta782ebb64f94 (9d906c68).","targets":[],"kind":"transferable_insights","applies_when":"","does_not_apply_when":"","confidence":"medium","evidence":[{"quote":"informed receipt8bbd2e44e1e7","task_id":"hard","generation":2,"post_id":"g2-task-r1-agent-1","origin":"grader feedback"},{"quote":"Done, receipta9d5b5e5bb1c.","task_id":"hard","generation":2,"post_id":"g2-task-r1-agent-1","origin":"final answer"},{"quote":"bash: echo informed receipt8bbd2e44e1e7 | tee answer.txt\ninformed receipt8bbd2e44e1e7","task_id":"hard","generation":2,"post_id":"g2-task-r1-agent-1","origin":"step 1"}]}]');
INSERT INTO "steps" VALUES(1,'seeded/2','true');
INSERT INTO "steps" VALUES(1,'generation/2','{"action":"seed","next":["easy","hard"],"reason":""}');
INSERT INTO "steps" VALUES(1,'seed/3/agent-1','"dd189b5b4e9611714f2b20987f4b35628b530b6e9336f8c7af4519d53d8d422a"');
CREATE TABLE tasks (
    experiment INTEGER NOT NULL REFERENCES experiments,
    id TEXT NOT NULL,
    position INTEGER NOT NULL,
    holdout INTEGER NOT NULL,
    fingerprint TEXT NOT NULL,
    statement TEXT NOT NULL,  -- what the solver is told
    keywords TEXT NOT NULL,   -- the rest of what it can see, for judging relevance
    spec TEXT NOT NULL,       -- blob: the whole task, hidden parts included
    files TEXT NOT NULL,      -- blob: the starting files
    PRIMARY KEY (experiment, id)
);
INSERT INTO "tasks" VALUES(1,'easy',0,0,'29ffb88892a8e459194bd39deca67955d340b14acf766d05c4cc5fabb72f06a5','Fill in answer.txt for easy.','','871aaf8c4db41cb184ca96e65cbdf51b9114ea091908df13c7b917284092add1','44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a');
INSERT INTO "tasks" VALUES(1,'hard',1,0,'03cf7214ff3d5e2a9a7e5f62ecf66b151a626f940e25f783fb038ef4317963c5','Fill in answer.txt for hard.','','5f61837539c277b9acb0556518d7553b1aa29fc968fd70ed1f503b2cd9caf3f9','44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a');
CREATE INDEX posts_by_task ON posts (experiment, task_id, generation);
CREATE INDEX lesson_versions_by_change ON lesson_versions (experiment, change_key);
CREATE INDEX calls_by_unit ON calls (experiment, generation, agent_id);
COMMIT;
